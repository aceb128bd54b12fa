"""Whole jobs, as a scheduler starts and ends them. Two torchrun launches act as two machines."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from striped_images import write_classes
from toys import assert_same_run, summary


def launch(arguments, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    return [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", "-m", "zoo", *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for node in (0, 1)
    ]


def finish(machines):
    try:
        return [(machine.communicate(timeout=300)[0], machine.returncode) for machine in machines]
    finally:
        for machine in machines:
            machine.terminate()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_machines_train_lose_a_rank_and_resume(cli, tmp_path):
    write_classes(tmp_path / "photos", ["red", "blue"], train=12, val=4)
    train = [
        "train",
        "timm/test_resnet",
        "--data",
        "photos",
        "--steps",
        40,
        "--batch-size",
        8,
        "--save-every",
        4,
    ]
    command = [*train, "--out", "run", "--resume"]

    machines = launch(command, tmp_path)
    while not list(tmp_path.glob("run/checkpoints/step-000000[1-9]*")) and machines[0].poll() is None:
        time.sleep(0.01)
    (rank_one,) = subprocess.check_output(["pgrep", "-P", str(machines[1].pid)]).split()
    os.kill(int(rank_one), signal.SIGKILL)
    (output, code), (_, other_code) = finish(machines)
    assert 0 not in (code, other_code)
    assert "lost contact with another rank" in output
    assert summary(tmp_path / "run")["status"] == "failed"

    (output, code), (_, other_code) = finish(launch(command, tmp_path))
    assert (code, other_code) == (0, 0), output
    assert "resumes from step" in output
    cli(*train, "--devices", 2, "--out", "unbroken")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_a_signal_to_the_whole_job_saves_before_anything_ends(tmp_path):
    write_classes(tmp_path / "photos", ["red", "blue"], train=12, val=4)
    command = ["train", "timm/test_resnet", "--data=photos", "--steps=100000", "--batch-size=8", "--out=run"]
    job = subprocess.Popen(
        [sys.executable, "-m", "zoo", *command, "--devices=2", "--workers=1"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert any(line.startswith("step ") for line in iter(job.stderr.readline, ""))
    os.killpg(job.pid, signal.SIGTERM)
    output = job.communicate(timeout=120)[1]
    step = summary(tmp_path / "run")["step"]
    assert (job.returncode, summary(tmp_path / "run")["status"]) == (143, "interrupted"), output
    assert f"saved at step {step}. To go on: zoo resume run" in output
    assert (tmp_path / f"run/checkpoints/step-{step:08d}").is_dir()
    assert "Traceback" not in output
