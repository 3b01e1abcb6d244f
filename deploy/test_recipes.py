"""Checks of the recipes that need no SLURM, Kubernetes or container engine: `make test-deploy`."""

import json
import os
import runpy
import shlex
import stat
import subprocess
from importlib.resources import files
from pathlib import Path

import dask
import jsonschema
import kubernetes_validate
import pytest
import yaml
from distributed import Client, LocalCluster, Security
from distributed.cli import dask_scheduler, dask_worker

from daskpca.cli import main as daskpca

DEPLOY = Path(__file__).parent
KUBERNETES_VERSION = "1.33"

JOB = yaml.safe_load((DEPLOY / "kubernetes/job.yaml").read_text())
POLICY = yaml.safe_load((DEPLOY / "kubernetes/network-policy.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = {
    "job": JOB["spec"]["job"]["spec"],
    "scheduler": CLUSTER["scheduler"]["spec"],
    "worker": CLUSTER["worker"]["spec"],
}
COMMANDS = {
    ("dask", "scheduler"): dask_scheduler.main,
    ("dask", "worker"): dask_worker.main,
    ("daskpca", "fit"): daskpca.commands["fit"],
}


def parse(command_line):
    """The parameters of a command line, as its program understands them. Nothing is run."""
    program, arguments = tuple(command_line[:2]), command_line[2:]
    return COMMANDS[program].make_context(program[1], arguments).params


def make_certificate(folder):
    subprocess.run([DEPLOY / "make-certificate.sh", folder], check=True)


def image_security(key_folder):
    """The TLS settings of the image, with this folder in the place of /tls."""
    settings = (DEPLOY / "dask.yaml").read_text().replace(" /tls/", f" {key_folder}/")
    with dask.config.set(dask.config.merge(dask.config.config, yaml.safe_load(settings))):
        return Security()


class TestTLS:
    def test_only_holders_of_the_key_can_connect(self, tmp_path):
        make_certificate(tmp_path / "ours")
        make_certificate(tmp_path / "theirs")
        ours, theirs = image_security(tmp_path / "ours"), image_security(tmp_path / "theirs")
        theirs.tls_ca_file = ours.tls_ca_file  # so that it is the scheduler that refuses
        assert ours.require_encryption

        with LocalCluster(
            n_workers=1,
            processes=False,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            protocol="tls",
            security=ours,
        ) as cluster:
            with Client(cluster.scheduler_address, security=ours) as client:
                assert client.submit(sum, [1, 2]).result() == 3
            with pytest.raises(OSError):
                Client(cluster.scheduler_address, security=theirs, timeout=2)

    def test_a_key_is_private_and_never_replaced(self, tmp_path):
        make_certificate(tmp_path / "tls")
        key = tmp_path / "tls/tls.key"
        first = key.read_bytes()
        with pytest.raises(subprocess.CalledProcessError):
            make_certificate(tmp_path / "tls")
        assert key.read_bytes() == first
        assert stat.S_IMODE(key.stat().st_mode) == 0o600


class TestSlurm:
    def test_the_job_script_starts_a_worker_with_tls(self, tmp_path, monkeypatch):
        secure_cluster = runpy.run_path(str(DEPLOY / "slurm/run.py"))["secure_cluster"]
        monkeypatch.chdir(tmp_path)
        site = {"jobqueue.slurm.worker-extra-args": ["--resources", "GPU=1"]}
        with (
            dask.config.set(site),
            secure_cluster(interface="lo", cores=4, memory="8GiB", queue="short") as cluster,
        ):
            lines = cluster.job_script().strip().splitlines()
            _python, _m, _module, *arguments = shlex.split(lines[-1])
            worker = parse(["dask", "worker", *arguments])

            assert {"#SBATCH -p short", "#SBATCH --cpus-per-task=4", "#SBATCH --mem=8G"} < {*lines}
            assert worker["scheduler"].startswith("tls://127.0.0.1:")
            assert worker["nthreads"] == 4
            assert worker["resources"] == "GPU=1"
            assert worker["dashboard_address"].startswith("127.0.0.1:")
            assert stat.S_IMODE(Path(worker["tls_key"]).stat().st_mode) == 0o600
            assert cluster.scheduler.security.require_encryption
            assert cluster.scheduler.http_server.address == "127.0.0.1"


class TestKubernetes:
    @staticmethod
    def validate(kind, spec, api_version="v1"):
        resource = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}}
        kubernetes_validate.validate(resource | {"spec": spec}, KUBERNETES_VERSION, strict=True)

    def test_the_job_matches_the_operators_schema(self):
        chart = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
        definition = yaml.safe_load((chart / "crds/daskjob.yaml").read_text())["spec"]
        (version,) = definition["versions"]
        assert JOB["apiVersion"] == f"{definition['group']}/{version['name']}"
        assert JOB["kind"] == definition["names"]["kind"]
        jsonschema.validate(JOB, version["schema"]["openAPIV3Schema"])

    @pytest.mark.parametrize("pod", PODS.values(), ids=PODS)
    def test_pods_are_valid_and_not_root(self, pod):
        self.validate("Pod", pod)
        assert pod["securityContext"]["runAsNonRoot"]
        (container,) = pod["containers"]
        parse(container["command"] + container.get("args", []))

    def test_the_scheduler_stays_inside_the_cluster(self):
        service = CLUSTER["scheduler"]["service"]
        self.validate("Service", service)
        self.validate(POLICY["kind"], POLICY["spec"], POLICY["apiVersion"])
        assert service["type"] == "ClusterIP"

    def test_everything_follows_the_jobs_name(self):
        name = JOB["metadata"]["name"]
        assert CLUSTER["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
        assert POLICY["spec"]["podSelector"]["matchLabels"] == {"dask.org/cluster-name": name}
        address = {"name": "DASK_SCHEDULER_ADDRESS", "value": f"tls://{name}-scheduler:8786"}
        assert address in PODS["job"]["containers"][0]["env"]
        assert address in PODS["worker"]["containers"][0]["env"]


class TestCompose:
    @pytest.fixture
    def services(self, tmp_path):
        """The services as Compose itself validates and expands them."""
        config = subprocess.check_output(
            ["docker-compose", "--profile", "client", "config", "--format", "json"],
            cwd=DEPLOY / "compose",
            env={"PATH": os.environ["PATH"], "HOME": tmp_path, "DASKPCA_DATA": tmp_path},
        )
        return json.loads(config)["services"]

    def test_the_worker_finds_the_scheduler_by_tls(self, services):
        parse(services["scheduler"]["command"])
        assert parse(services["worker"]["command"])["scheduler"] == "tls://scheduler:8786"

    def test_only_the_dashboard_is_published_and_only_to_this_host(self, services):
        ports = [port for service in services.values() for port in service.get("ports", [])]
        assert [(port["host_ip"], port["target"]) for port in ports] == [("127.0.0.1", 8787)]

    def test_nothing_runs_as_root(self, services):
        dockerfile = (DEPLOY / "Dockerfile").read_text().splitlines()
        assert [line for line in dockerfile if line.startswith("USER")] == ["USER 1000:1000"]
        assert {service["user"] for service in services.values()} == {"1000:1000"}
