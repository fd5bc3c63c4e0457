from tensortide_services.runtime.health import Health


def test_a_service_whose_loop_stands_still_is_not_alive():
    now = [0]
    health = Health(lambda: now[0])
    assert (health.why_not_alive(), health.why_not_ready()) == (None, "starting")
    health.started = True
    now[0] = 700
    assert health.why_not_alive() == health.why_not_ready() == "stuck for 700 s"
    health.note_turn()
    assert health.why_not_alive() is health.why_not_ready() is None
