"""Refits give the same scores wherever they run."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import zeromass as zm


@pytest.fixture(scope="module")
def fit():
    rain = zm.datasets.rainfall().iloc[::6]
    return zm.Model("precipitation ~ location + wind", rain).fit(seed=1, progress=False)


@pytest.fixture(scope="module")
def local(fit):
    return fit.kfold(4).elpd_i


def test_a_model_and_its_fit_can_go_to_a_worker(fit):
    model, copy = pickle.loads(pickle.dumps((fit.model, fit)))
    assert model.fit(seed=1, progress=False).summary().equals(copy.summary())


def test_threads(fit, local):
    with ThreadPoolExecutor(3) as executor:
        np.testing.assert_array_equal(fit.kfold(4, executor=executor).elpd_i, local)


@pytest.mark.extras
def test_a_dask_cluster_in_which_a_worker_dies(fit, local):
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        with pytest.raises(zm.ModelError, match="get_executor"):
            fit.kfold(4, executor=client)
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            for _ in range(6000):
                if busy := [address for address, tasks in client.processing().items() if tasks]:
                    os.kill(pids[busy[0]], signal.SIGKILL)
                    return killed.append(busy[0])
                time.sleep(0.01)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        scores = fit.kfold(4, executor=client.get_executor()).elpd_i
        killer.join()
        assert killed[0] not in client.scheduler_info()["workers"]
    np.testing.assert_array_equal(scores, local)
