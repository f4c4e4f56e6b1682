"""The command `nightly`, which maps flags to calls of `pipeline.nightly`. Each step is one job, and can be retried."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from recsys_spark.cli import commands, evaluation
from recsys_spark.cli.jobs import create_runtime, open_job, open_output_table
from recsys_spark.cli.options import Options
from recsys_spark.errors import SettingError, suggest_alternative
from recsys_spark.models.registry import DEFAULT_MODEL
from recsys_spark.pipeline import nightly
from recsys_spark.pipeline.nightly import STEPS, NightlyRun
from recsys_spark.pipeline.training import TrainingInputs
from recsys_spark.results import LATEST_RUN_FILE
from recsys_spark.settings import DEFAULT_LIST_LENGTH, Settings


def execute_nightly(options: Options) -> str | None:
    """Execute the step that `options` names, unless the run is already published. Return the text to print.

    Raises:
        SettingError: If the step is unknown.
        GateError: If a check of the step fails.
    """
    step = options.get_required("step")
    if step not in STEPS:
        raise SettingError(f"Unknown step '{step}'. {suggest_alternative(step, STEPS)}", "step")
    cutoff = nightly.parse_cutoff(options.config, options.get_required("until"))
    options = replace(options, config=nightly.apply_cutoff(options.config, cutoff))
    runtime = create_runtime(options)
    root = runtime.open_path(options.get_required("out"))
    run = NightlyRun.open(runtime, root, cutoff, options.get("run_id", ""), options.config.get_shared_settings())
    if run.is_published:
        run.prune_old_runs()
        return f"{run.directory} is already published, and was not modified."
    if step != "check":
        options = replace(options, config=run.apply_seen_decision(options.config))
    return STEP_HANDLERS[step](run, options)


def _execute_check_step(run: NightlyRun, options: Options) -> None:
    open_output_table(run.runtime, options, "recommendations")
    run.prune_old_runs()
    with open_job(_redirect_output(options, run, nightly.INPUT_DIRECTORY)) as (runtime, output):
        run = replace(run, runtime=runtime)
        inputs, settings = _read_log(run, options)
        output.facts = run.check_input(inputs.interactions) | {"seen": settings.seen}


def _execute_evaluate_step(run: NightlyRun, options: Options) -> str:
    step_options = _redirect_output(options, run, nightly.QUALITY_DIRECTORY, candidates=None)
    summary = evaluation.execute_evaluate(step_options, write_report_data=False)
    run.check_quality(options.get("model", DEFAULT_MODEL))
    return summary


def _execute_run_step(run: NightlyRun, options: Options) -> None:
    with open_job(_redirect_output(options, run, nightly.TARGETS_DIRECTORY)) as (runtime, output):
        run = replace(run, runtime=runtime)
        inputs, settings = _read_log(run, options)
        n = options.get("n", DEFAULT_LIST_LENGTH)
        output.facts = run.compute_list_targets(inputs.interactions, settings, options.get("candidates"), n)
        del inputs  # Frees the rows before training.
    options = replace(options, config=run.apply_evaluated_structure(options.config))
    commands.execute_run(_redirect_output(options, run, nightly.RUN_DIRECTORY))


def _execute_similar_step(run: NightlyRun, options: Options) -> None:
    model_path = str(run.directory / nightly.PUBLISHED_PATHS["model"])
    step_options = _redirect_output(
        options, run, nightly.SIMILAR_DIRECTORY, saved_path=model_path, of="items", items=None, exclude_users=None
    )
    commands.execute_similar(step_options)


def _execute_publish_step(run: NightlyRun, options: Options) -> str:
    output_table = open_output_table(run.runtime, options, "recommendations")
    work_directory = run.directory / f".work-{uuid.uuid4().hex}"
    try:
        with run.runtime.use_work_directory(work_directory):
            record = run.check_results(options.get("model", DEFAULT_MODEL))
    finally:
        work_directory.delete()
    if output_table and not run.is_backfill:  # A retry skips a published run, so the table is written first.
        output_table.replace_rows(run.directory / nightly.PUBLISHED_PATHS["recommendations"])
    published_name = run.publish(record)
    if published_name != run.name:
        return f"{run.directory} is finished. {LATEST_RUN_FILE} still points to the later run {published_name}."
    return f"Published {run.directory}"


def _read_log(run: NightlyRun, options: Options) -> tuple[TrainingInputs, Settings]:
    """Return the interactions, and the settings with `seen=auto` decided."""
    sources = options.get_present("items", "exclude_users")
    inputs = TrainingInputs.read(run.runtime, run.settings, options.get_required("ratings"), **sources)
    config = inputs.resolve_config(options.config, [options.get("model", DEFAULT_MODEL)], run.previous_seen)
    return inputs, config.get_shared_settings()


def _redirect_output(options: Options, run: NightlyRun, subdirectory: str, **flag_overrides: Any) -> Options:
    """Return `options` with `flag_overrides`, set to write to `subdirectory` of `run`, which a retry overwrites."""
    return options.with_flags(out=str(run.directory / subdirectory), overwrite=True, out_table=None, **flag_overrides)


STEP_HANDLERS: dict[str, Callable[[NightlyRun, Options], str | None]] = {
    "check": _execute_check_step,
    "evaluate": _execute_evaluate_step,
    "run": _execute_run_step,
    "similar": _execute_similar_step,
    "publish": _execute_publish_step,
}
