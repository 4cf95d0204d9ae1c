"""Which sizes a package serves."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.package.domain import region_of, shape_rule, sizes_between
from kettle.package.resizing import resized
from kettle.runtime.calls import describe, has_order, rebuild

SIZES = st.integers(1, 300)


def region(*calls, models=None):
    found = region_of(calls, models or [()] * len(calls), 10**9)
    return lambda *sizes: found.holds(sizes, 0)


@given(st.lists(st.tuples(SIZES, SIZES, SIZES), min_size=1, max_size=5))
def test_what_was_judged_is_served_and_nothing_beyond_it(calls):
    holds = region(*calls)
    assert all(holds(*each) for each in calls)
    assert not holds(max(each[0] for each in calls) + 1, *calls[0][1:])


def test_a_size_keeps_to_its_step():
    holds = region((64,), (72,), (96,))
    assert holds(88) and not holds(84) and not holds(56)


def test_sizes_keep_their_relations():
    holds = region((1, 5, 6), (4, 9, 13), (2, 20, 22))
    assert holds(3, 10, 13) and not holds(3, 10, 14)


def test_a_size_that_follows_the_model_is_that_of_the_first_model():
    holds = region((10, 64), (12, 68), (9, 70), (11, 60), models=[(32,), (34,), (35,), (30,)])
    assert holds(12, 64) and not holds(12, 68)


def test_the_largest_sizes_are_not_served_together_unless_judged_so():
    found = region_of([(1, 100), (4, 10), (2, 11)], [()] * 3, most_elements=100)
    assert found.holds((3, 30), 90) and not found.holds((4, 100), 400)


def test_sizes_that_rise_together_are_tried_together():
    tried = [sizes for _, sizes in sizes_between([(1, 7, 8, 64), (1, 200, 201, 64)], cached=set())]
    assert tried == [[1, 9, 10, 64], [1, 37, 38, 64]]


def test_a_cache_is_tried_short_and_long():
    tried = [sizes for _, sizes in sizes_between([(1, 20), (1, 30)], cached={1})]
    assert tried == [[1, 1], [1, 3], [1, 4097]]


def test_an_output_follows_an_input_or_is_left_to_the_original():
    calls, models = [(3, 10), (5, 12)], [(), ()]
    assert shape_rule([(10, 7), (12, 7)], calls, models) == (("as", 1), ("fixed", 7))
    assert shape_rule([(5,), (6,)], calls, models) is None


def test_a_resized_input_keeps_its_layout_and_its_values():
    inputs = {"q": torch.randn(4, 3, 2).transpose(0, 1), "at": torch.arange(4), "flag": True}
    found = resized(inputs, [(0, (3, 6, 2), (1, 0, 2)), (1, (6,), (0,))])
    assert has_order(found["q"], (1, 0, 2)) and torch.equal(found["q"][:, :4], inputs["q"])
    assert found["at"].tolist() == [0, 1, 2, 3, 0, 1] and found["flag"] is True


LEAVES = st.none() | st.booleans() | st.integers() | st.just("a") | st.just(torch.ones(2))
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.sampled_from("xyz"), inner)
    ),
    max_leaves=6,
)


@given(VALUES)
def test_a_value_is_rebuilt_from_its_description(value):
    tensors, numbers = [], []
    assert [rebuild(describe(value, tensors, numbers), tensors, numbers)] == [value]


def test_only_a_layers_own_entry_of_a_cache_counts():
    class Cache:
        def __init__(self, *lengths):
            self.keys = [torch.zeros(each) for each in lengths]

    tensors = []
    assert describe(Cache(6, 6, 5, 5), tensors, [], 2) == describe(Cache(9), [], [], 0)
    assert [len(each) for each in tensors] == [5]
