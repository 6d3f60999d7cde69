"""nbval compares every text that a cell prints or displays, apart from this."""


def pytest_collectstart(collector):
    # A check that lasts over two seconds shows a status line on stderr, so that depends on how busy the machine is.
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("stderr",)
