import pytest

import gradscope as gs


@pytest.fixture
def w():
    return gs.tensor(1.0, requires_grad=True)


def test_one_no_grad_can_be_entered_again_and_nested(w):
    frozen = gs.no_grad()
    for _ in range(2):
        with frozen:
            with frozen:
                pass
            assert not (w * 2).requires_grad
        assert (w * 2).requires_grad


def test_one_scope_can_be_entered_again(w):
    cell = gs.scope("cell")
    with gs.trace([w]) as t:
        for _ in range(2):
            with cell:
                w * 2
        w * 3
    assert [node.scope for node in t.nodes()[1:]] == ["cell", "cell", ""]


def test_no_grad_covers_a_generator_and_not_its_caller(w):
    @gs.no_grad()
    def samples():
        factor = yield w * 2
        try:
            yield w * factor
        except KeyError:
            yield w * 4

    generator = samples()
    items = [next(generator), generator.send(3), generator.throw(KeyError())]
    assert [(item.item(), item.requires_grad) for item in items] == [(2, False), (3, False), (4, False)]
    assert (w * 2).requires_grad
    assert list(generator) == []
