"""Run one daskpca command on workers that SLURM starts, and cancel them when it ends."""

import shlex
import subprocess
import sys
from typing import Any

import click
import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

from daskpca.cli import main as daskpca


def secure_cluster(**job_options: Any) -> SLURMCluster:
    """A cluster with no workers yet, which admits only holders of a key made for this run."""
    of_site = dask.config.get("jobqueue.slurm.worker-extra-args", None) or []
    return SLURMCluster(
        security=True,
        # Jobs start in the current folder, where the key lies in files that only you can read.
        shared_temp_directory=".",
        python=shlex.quote(sys.executable),
        # The dashboards have no login, and would otherwise listen on every network.
        scheduler_options={"dashboard_address": "127.0.0.1:8787"},
        worker_extra_args=[*of_site, "--dashboard-address", "127.0.0.1:0"],
        # BLAS releases the GIL, and threads share the operands that processes would each hold.
        processes=1,
        **job_options,
    )


def check_job(script: str) -> None:
    """Ask SLURM first: a cluster whose jobs are refused would wait for its workers for ever."""
    answer = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if answer.returncode:
        raise click.ClickException(f"SLURM refuses the workers' job.\n{answer.stderr.strip()}")


@click.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--interface", required=True, help="The cluster's own network, such as ib0.")
@click.option("--jobs", default=2, type=click.IntRange(min=1), help="Jobs, of one worker each.")
@click.option("--cores", default=8, type=click.IntRange(min=1), help="Cores of each job.")
@click.option("--memory", default="16GB", help="Memory of each job.")
@click.option("--walltime", default="01:00:00", help="Time limit of each job.")
@click.option("--queue", help="SLURM partition.")
@click.option("--account", help="SLURM account.")
@click.argument("command", nargs=-1, required=True)
def main(jobs: int, command: tuple[str, ...], **job_options: Any) -> None:
    """Run `daskpca COMMAND` on SLURM, from a folder that the compute nodes share.

    \b
    python deploy/slurm/run.py --interface ib0 --jobs 4 fit input.zarr result.zarr -k 20
    """
    with secure_cluster(**job_options) as cluster, Client(cluster) as client:
        check_job(cluster.job_script())
        cluster.scale(jobs=jobs)
        click.echo(f"Waiting in the queue. Dashboard: {cluster.dashboard_link}", err=True)
        client.wait_for_workers(1)
        daskpca(command, prog_name="daskpca")


if __name__ == "__main__":
    main()
