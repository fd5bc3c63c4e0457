from support.workers import ForgetfulWorkers
from tensortide import StreamingCP
from tensortide.backends.cpu import CpuBackend
from tensortide.config.pipeline import PipelineConfig
from tensortide_services.aggregator.backend import WorkerBackend
from tensortide_services.protocol.work import CacheMiss, PassResult
from tensortide_services.worker.executor import Executor


def test_a_worker_forgets_a_batch_that_is_finished_or_long_unused():
    now, workers = [0], ForgetfulWorkers(1)
    executor = workers.executors[0] = Executor(CpuBackend(), lambda: now[0])
    model = StreamingCP(3, solver="dtd", dtype="float64", max_iters=1)
    model.backend = WorkerBackend(workers, PipelineConfig(local_below=0))
    for step in range(2):
        model.partial_fit([[0, 0, step]], [1])
    (_, first), *_, (_, last) = workers.requests

    assert isinstance(executor.answer(0, first), CacheMiss)
    assert isinstance(executor.answer(0, last), PassResult)
    now[0] = 3600
    executor.forget_unused()
    assert isinstance(executor.answer(0, last), CacheMiss)
