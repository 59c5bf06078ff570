import gc
import threading
import weakref

from porttui.tui import pacing


class Loop:
    def __init__(self):
        self.itself = self


def test_old_garbage_is_collected_once_the_keys_are_quiet(monkeypatch):
    thresholds = gc.get_threshold()
    pacing.defer_full_collections()
    try:
        alive = weakref.ref(loop := Loop())
        for _ in range(20):
            gc.collect(1)
        del loop
        monkeypatch.setattr(pacing, "_QUIET_SECONDS", 3600)
        pacing.note_input()
        pacing.collect_if_quiet()
        assert alive() is not None
        monkeypatch.setattr(pacing, "_QUIET_SECONDS", 0)
        pacing.collect_if_quiet()
        assert alive() is None
    finally:
        gc.set_threshold(*thresholds)


def test_only_other_threads_give_way(monkeypatch):
    waited = []

    def sleep(seconds):
        waited.append(threading.current_thread())
        monkeypatch.setattr(pacing, "_ANSWER_SECONDS", 0)

    monkeypatch.setattr(pacing, "_ANSWER_SECONDS", 3600)
    monkeypatch.setattr(pacing.time, "sleep", sleep)
    pacing.note_input()
    pacing.give_way()
    (reader := threading.Thread(target=pacing.give_way)).start()
    reader.join()
    assert waited == [reader]
