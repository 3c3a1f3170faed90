import socket

import pytest

from launchtree.producer._identity import Identity, new_header

TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": "29500"}
SLURM = {"SLURM_JOB_ID": "77", "SLURM_JOB_NAME": "llama", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}


def header(env, **given):
    return new_header(Identity(**given), env)


def test_torchrun_ranks_count_before_the_slurm_tasks_that_started_it():
    found = header({**TORCHRUN, **SLURM, "SLURMD_NODENAME": "gpu7"})
    assert (found.job, found.rank, found.world_size, found.node) == ("llama-77", 5, 8, "gpu7")
    assert (header(SLURM).rank, header(SLURM).world_size) == (1, 2)


def test_arguments_count_before_the_environment():
    env = {**TORCHRUN, "LAUNCHTREE_JOB": "named", "LAUNCHTREE_ATTEMPT": "second"}
    assert (header(env).job, header(env).attempt) == ("named", "second")
    found = header(env, job="mine", attempt="", rank=0)
    assert (found.job, found.attempt, found.rank, found.node) == ("mine", "", 0, socket.gethostname())


@pytest.mark.parametrize(
    ("run_id", "job"), [("none", "train"), ("0c1f3a52-9d1e-4c7b-8a55-0123456789ab", "train"), ("gpt", "gpt")]
)
def test_a_run_id_names_the_job_unless_torchrun_made_it_up(run_id, job, monkeypatch):
    monkeypatch.setattr("sys.argv", ["/src/train.py"])
    assert header({**TORCHRUN, "TORCHELASTIC_RUN_ID": run_id}).job == job


@pytest.mark.parametrize("pod", ["gpt-master-0", "gpt-worker-12", "gpt-3", "gpt-3-x7k2p", "gpt-node-0-3-x7k2p"])
def test_the_pods_of_one_workload_share_a_job(pod):
    found = header({"KUBERNETES_SERVICE_HOST": "set", "POD_NAME": pod, "NODE_NAME": "gpu7"})
    assert (found.job, found.pod, found.node) == ("gpt", pod, "gpu7")


def test_on_one_node_ranks_share_an_attempt_that_is_new_at_each_restart_and_launch():
    def attempt(rank, restarts, folder):
        file = f"/tmp/{folder}/attempt_{restarts}/{rank}/error.json"
        own = {"RANK": str(rank), "TORCHELASTIC_RESTART_COUNT": str(restarts), "TORCHELASTIC_ERROR_FILE": file}
        return header({**TORCHRUN, "GROUP_WORLD_SIZE": "1", **own}).attempt

    assert attempt(0, 0, "a") == attempt(1, 0, "a")
    assert len({attempt(0, 0, "a"), attempt(0, 1, "a"), attempt(0, 0, "b")}) == 3


def test_nodes_share_an_attempt_though_their_restart_counts_differ():
    env = {**TORCHRUN, **SLURM, "GROUP_WORLD_SIZE": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_ID": "0"}
    first = header(env).attempt
    assert header({**env, "RANK": "0", "TORCHELASTIC_RESTART_COUNT": "1"}).attempt == first
    for name in ("MASTER_PORT", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"):
        assert header({**env, name: "1"}).attempt != first


def test_ranks_that_share_nothing_share_the_empty_attempt_and_a_lone_process_has_its_own():
    assert header({}, rank=1, world_size=2).attempt == ""
    assert header({}).attempt != ""
    assert header({}).source != header({}).source
