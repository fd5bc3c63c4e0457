import gc

from tensortide import StreamingCP
from tensortide.query.components import component_weights
from tensortide.query.view import View


def test_weighing_components_leaves_no_copy_of_the_model_to_the_collector():
    """The aggregator does it again and again, and collects rarely."""
    state = StreamingCP(2, solver="dtd").partial_fit([[0, 0, 0], [1, 1, 1]], [1, 2]).state
    gc.disable()
    try:
        assert component_weights(state).sum() > 0
        assert not [view for view in gc.get_objects() if type(view) is View and view.state is state]
    finally:
        gc.enable()
