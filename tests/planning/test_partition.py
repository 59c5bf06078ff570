from hypothesis import given
from hypothesis import strategies as st

from porttui.planning.partition import partition


@st.composite
def graphs(draw):
    inside = draw(st.lists(st.booleans(), max_size=30))
    return inside, [
        draw(st.sets(st.integers(0, n - 1), max_size=3)) if n else set() for n in range(len(inside))
    ]


@given(graphs())
def test_stages_are_pure_complete_and_never_form_a_cycle(graph):
    inside, producers = graph
    stages = partition(range(len(inside)), producers.__getitem__, inside.__getitem__)
    order = [node for stage in stages for node in stage]
    assert sorted(order) == list(range(len(inside)))
    assert all(len({inside[node] for node in stage}) == 1 for stage in stages)
    assert all(order.index(producer) < order.index(node) for node in order for producer in producers[node])


@given(graphs())
def test_there_are_no_more_segments_than_some_path_forces(graph):
    inside, producers = graph
    entered = []  # The most segments on a path that ends at each node.
    for node, sources in enumerate(producers):
        steps = [entered[p] + (inside[node] and not inside[p]) for p in sources]
        entered.append(max([int(inside[node]), *steps]))
    stages = partition(range(len(inside)), producers.__getitem__, inside.__getitem__)
    assert sum(inside[stage[0]] for stage in stages) == max(entered, default=0)
