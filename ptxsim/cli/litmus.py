"""ptxsim litmus"""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import click

from ptxsim.cli import options
from ptxsim.cli.fan_out import fan_out, jobs_option, runs_option
from ptxsim.litmus.parse import parse_file
from ptxsim.litmus.run import Ending, LoadedTest
from ptxsim.litmus.syntax import Unsupported
from ptxsim.litmus.translate import Translation, translate
from ptxsim.report.litmus import print_litmus
from ptxsim.report.progress import tally
from ptxsim.settings import load_settings


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@runs_option
@jobs_option
@options.gpu_option
@options.set_option
@options.json_option
def litmus(
    files: tuple[str, ...], runs: int, jobs: int, gpu: str, assignments: tuple[str, ...], as_json: bool
) -> None:
    """Run litmus tests in Dat3M's PTX format, and count the runs that show each one's outcome."""
    config = options.overrides(assignments)
    load_settings(gpu, config)  # so that a bad setting is refused even if no test is supported
    results: list[dict[str, Any]] = []
    tests: list[Translation] = []
    for file in files:
        try:
            tests.append(translate(parse_file(file)))
            results.append({"file": file, "runs": runs, "witnesses": 0, "hangs": 0})
        except Unsupported as reason:
            results.append({"file": file, "unsupported": str(reason)})

    tasks, total = ((test, seed) for test in tests for seed in range(runs)), len(tests) * runs
    with tally(total) as count, fan_out(partial(_runner, gpu, config), tasks, min(jobs, total)) as endings:
        for result in (result for result in results if "runs" in result):
            for ending in islice(endings, runs):
                result["witnesses"] += ending is Ending.WITNESS
                result["hangs"] += ending is Ending.HANG
                count()
    if as_json:
        click.echo(json.dumps(results, indent=2))
    else:
        print_litmus(results)


def _runner(gpu: str, config: Mapping[str, Any]) -> Callable[[tuple[Translation, int]], Ending]:
    load = lru_cache(1)(partial(LoadedTest, gpu=gpu, config=config))
    return lambda task: load(task[0]).run(task[1])
