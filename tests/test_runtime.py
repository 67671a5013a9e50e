"""Threads, processes, Ctrl-C and memory caps. Each case is a process, so a hang fails a test."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")

PATIENCE = 90
PRELUDE = """
import faulthandler, os, numpy as np
from riata import *
from sklearn.base import clone

faulthandler.dump_traceback_later(80, exit=True)
rng = np.random.default_rng(0)
X = rng.standard_normal((600, 30))
y = X[:, 0] * X[:, 1] + X[:, 2] + rng.standard_normal(600)

def fit(model=Lasso(CV(3, alphas=[0.3, 0.1]), basis=basis.polynomial(2), n_jobs=2), y=y):
    return clone(model).fit(X, y).predict(X)
"""


def start(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    limits = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment | limits, start_new_session=True, **pipes)


def run(script):
    """The lines that a script prints."""
    with start(script) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, errors
    assert "panicked" not in errors
    return output.splitlines()


def test_fits_work_after_fork_in_threads_and_in_joblib():
    assert run("""
        from concurrent.futures import ThreadPoolExecutor
        from joblib import Parallel, cpu_count, delayed
        from riata.support.threads import count_threads

        models = [
            Lasso(CV(3, alphas=[0.3, 0.1]), basis=basis.polynomial(2), n_jobs=2),
            Ridge(CV(3), basis=basis.polynomial(2, range(12)), n_jobs=2),
            Stepwise(3, basis=basis.polynomial(2), n_jobs=2),
            KernelRegression(bandwidth=1, n_jobs=2),
        ]
        expected = [fit(model) for model in models]
        if (child := os.fork()) == 0:
            os._exit(not np.allclose([fit(model) for model in models], expected))
        print("fork", os.waitpid(child, 0)[1] == 0)

        with ThreadPoolExecutor(4) as pool:
            print("threads", np.allclose(list(pool.map(fit, models * 3)), expected * 3))

        with Parallel(2) as workers:
            print("joblib", np.allclose(workers(map(delayed(fit), models)), expected))
            shares = workers(delayed(count_threads)(None) for _ in range(2))
            print("shared", max(shares) == max(cpu_count() // 2, 1))
            try:
                workers([delayed(fit)(y=y * np.nan)])
            except ValueError as error:
                print("error", "first at row 0" in str(error))
    """) == [f"{name} True" for name in ("fork", "threads", "joblib", "shared", "error")]


# Each of these would take minutes. The alarm raises what Ctrl-C does, by the same route.
def test_ctrl_c_stops_a_long_fit_and_the_next_fit_works():
    lines = run("""
        import signal, time
        from riata.support.threads import count_threads

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        expected, wide = fit(), rng.standard_normal((4000, 300))
        noise = rng.standard_normal(4000)
        small = CV(3, alphas=[1e-3])
        cases = [
            (Lasso(small, basis=basis.polynomial(2), n_jobs=1), wide, noise),
            (Lasso(small, basis=basis.polynomial(2), n_jobs=2), wide, noise),
            (LogisticLasso(small, basis=basis.polynomial(2)), wide, noise > 0),
            (GroupLasso(small, basis=basis.spline(30)), wide, noise),
            (FusedLasso(CV(50, alphas=[1e-7]), basis=basis.powers(8)), wide, noise),
            (Stepwise(3000, basis=basis.polynomial(2)), wide, noise),
            (BestSubset(CV(500)), wide[:, :40], wide[:, :40].sum(axis=1)),
            (KernelRegression(), wide.reshape(-1, 10), wide.ravel()[::10] ** 2),
        ]
        for model, inputs, response in cases:
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            started = time.process_time()
            try:
                model.fit(inputs, response)
            except KeyboardInterrupt:
                # Processor time for each thread, which a busy machine does not inflate.
                spent = (time.process_time() - started) / count_threads(model.n_jobs)
                print(type(model).__name__, spent < 1.5, np.array_equal(fit(), expected))
    """)
    assert len(lines) == 8
    assert all(line.endswith("True True") for line in lines), lines


def test_under_a_memory_cap_large_problems_are_refused_and_the_next_fit_works():
    lines = run("""
        import resource

        expected, wide = fit(), rng.standard_normal((40, 1000))
        tall = rng.standard_normal((20_000, 100))
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
        square, two = basis.polynomial(2), {"n_jobs": 2}
        cases = [
            (Lasso(basis=basis.polynomial(5), **two), wide),
            (GroupLasso(basis=basis.polynomial(3), **two), wide),
            (Lasso(CV("loo"), basis=basis.polynomial(3, range(250)), **two), wide),
            (LogisticLasso(basis=basis.polynomial(3, range(250)), **two), wide),
            (Lasso(0, basis=square, **two), tall),
            (Ridge(basis=basis.polynomial(2, range(85)), **two), tall),
            (Ridge(basis=square, **two), wide),
            (Lava(basis=square, **two), tall),
            (Stepwise(basis=basis.polynomial(3, range(250)), **two), wide),
            (BestSubset(**two), wide),
            (FusedLasso(basis=square, **two), tall),
            (square, tall),
        ]
        for model, inputs in cases:
            try:
                if model is square:
                    model.fit_transform(inputs)
                else:
                    model.fit(inputs, 1.0 * (inputs[:, 0] > 0))
                print(type(model).__name__, "was fitted")
            except (MemoryError, ValueError) as error:
                print(type(model).__name__, str(error))
        print(np.array_equal(fit(), expected))
    """)
    assert lines.pop() == "True"
    assert len(lines) == 12
    for line in lines:
        assert any(words in line for words in ("would need about", "at most", "GB, which")), lines


@pytest.mark.parametrize("model", ["Lasso(0)", "Ridge()"])
def test_ctrl_c_does_not_wait_for_a_factorisation(model):
    lines = run(f"""
        import os, signal, time
        from threading import Thread

        large = rng.standard_normal((3600, 3500))

        def interrupt_once_started():
            while not started:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        def recording(function):
            def call(*arguments):
                started.append(True)
                result = function(*arguments)
                finished.append(True)
                return result
            return call

        import riata
        started, finished = [], []
        np.linalg.eigh = recording(np.linalg.eigh)
        whole = riata._core.pivoted_cholesky
        riata._core.pivoted_cholesky = lambda *a: (recording(whole) if len(a[0]) else whole)(*a)
        Thread(target=interrupt_once_started).start()
        try:
            {model}.fit(large, large[:, 0])
        except KeyboardInterrupt:
            print(finished, flush=True)
        os._exit(0)
    """)
    assert lines == ["[]"]
