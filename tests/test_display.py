import pytest

from gradscope.display import listed, percent


@pytest.mark.parametrize(("share", "text"), [(0, "0%"), (0.001, "<1%"), (0.5, "50%"), (0.999, ">99%"), (1, "100%")])
def test_a_share_is_none_or_all_only_when_it_is_exactly_that(share, text):
    assert percent(share) == text


def test_a_long_list_says_how_many_names_it_leaves_out():
    assert listed(["a", "b"], 2) == "a, b"
    assert listed(["a", "b", "c"], 2) == "a, b and 1 more"
