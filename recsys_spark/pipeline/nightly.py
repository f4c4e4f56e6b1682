"""One nightly run: its name, its comparison with the published run, its checks, and its publication.

ROOT/2026-03-01T0200-1a2b3c4d/{input,quality,targets,run,similar}    the step outputs of one run
ROOT/2026-03-01T0200-1a2b3c4d/finished.json                          marks a run that has passed all steps
ROOT/latest.json                                                     points to the published run
"""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime, timezone
from typing import Any

from recsys_spark import run_log
from recsys_spark.dataset.feedback.repeats import Seen
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import GateError, StorageError, format_flag
from recsys_spark.evaluation.evaluate import list_baselines
from recsys_spark.files import Path
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.models.config import Config
from recsys_spark.pipeline import gates, publishing, statistics
from recsys_spark.runtime.base import Runtime
from recsys_spark.settings import InputSettings, Settings
from recsys_spark.storage import manifest

STEPS = ("check", "evaluate", "run", "similar", "publish")

# The subdirectories of a run, each with a manifest of its own.
INPUT_DIRECTORY = "input"
QUALITY_DIRECTORY = "quality"
TARGETS_DIRECTORY = "targets"
RUN_DIRECTORY = "run"
SIMILAR_DIRECTORY = "similar"

PUBLISHED_PATHS = {
    "recommendations": f"{RUN_DIRECTORY}/recommendations",
    "popular": f"{RUN_DIRECTORY}/popular",
    "similar": f"{SIMILAR_DIRECTORY}/similar",
    "model": f"{RUN_DIRECTORY}/model",
}


def parse_cutoff(config: Config, until: str) -> datetime:
    """Parse `until` like the setting of that name, and return it in UTC. A time without a zone is taken as UTC.

    Raises:
        InputError: If `until` is not a valid time.
    """
    cutoff = config.with_overrides({"until": until}).get_shared_settings().until
    assert cutoff is not None
    return cutoff.astimezone(timezone.utc) if cutoff.tzinfo else cutoff.replace(tzinfo=timezone.utc)


def apply_cutoff(config: Config, cutoff: datetime) -> Config:
    """Return `config` with `until` set to `cutoff`, or unchanged if it declares that the data has no timestamps."""
    config_with_cutoff = config.with_overrides({"until": cutoff})
    return config if config_with_cutoff.get_shared_settings().timestamp_column == "none" else config_with_cutoff


def format_run_name(cutoff: datetime, run_id: str) -> str:
    """Return the name of a run's directory, which sorts by `cutoff` and ends in a hash of `run_id`."""
    run_id_hash = hashlib.sha256(run_id.encode()).hexdigest()[:8]
    return f"{cutoff:%Y-%m-%dT%H%M}-{run_id_hash}"


@dataclass(frozen=True)
class NightlyRun:
    """One run under an output root. Its steps are separate processes, which share state only through manifests.

    Attributes:
        runtime: Reads the inputs.
        root: The directory that holds all runs and `latest.json`.
        name: The name of this run's directory.
        cutoff: The time of the run, in UTC.
        settings: The shared settings, which include the gates' tolerances.
        published_record: The content of `latest.json` when the run was opened; empty if nothing was published.
    """

    runtime: Runtime
    root: Path
    name: str
    cutoff: datetime
    settings: Settings
    published_record: gates.RunRecord

    @classmethod
    def open(cls, runtime: Runtime, root: Path, cutoff: datetime, run_id: str, settings: Settings) -> NightlyRun:
        """Return the run that `cutoff` and `run_id` identify under `root`, and repair `latest.json` if necessary."""
        return cls(runtime, root, format_run_name(cutoff, run_id), cutoff, settings, publishing.recover_pointer(root))

    @property
    def directory(self) -> Path:
        return self.root / self.name

    @property
    def is_published(self) -> bool:
        return self.published_record.get("name") == self.name

    @property
    def is_backfill(self) -> bool:
        """Whether the published run has a later cutoff than this one."""
        return bool(self.published_record) and datetime.fromisoformat(self.published_record["until"]) > self.cutoff

    @property
    def previous_record(self) -> gates.RunRecord:
        """The metrics that the gates compare with. Empty for a backfill, which is not compared with a later run."""
        return {} if self.is_backfill else self.published_record

    @property
    def previous_seen(self) -> Seen | None:
        """The value of `seen` in the published run, which `seen=auto` keeps."""
        return self.published_record.get("seen")

    def apply_seen_decision(self, config: Config) -> Config:
        """Return `config` with the value of `seen` that the step `check` decided, unless it sets one itself."""
        decision = (manifest.read_manifest(self.directory / INPUT_DIRECTORY) or {}).get("seen")
        is_undecided = config.with_defaults({"seen": "auto"}).get_shared_settings().seen == "auto"
        return config.with_overrides({"seen": decision}) if is_undecided and decision is not None else config

    def apply_evaluated_structure(self, config: Config) -> Config:
        """Return `config` with the members, hyperparameters and kind of ranker that the step `evaluate` tested."""
        return config.with_defaults(
            (manifest.read_manifest(self.directory / QUALITY_DIRECTORY) or {}).get("structure", {})
        )

    def check_input(self, interactions: Rows) -> dict[str, Any]:
        """Check the freshness, row count and guest share of `interactions`.

        Returns:
            The fields for the manifest of `INPUT_DIRECTORY`.

        Raises:
            GateError: If a check fails.
        """
        source = interactions.name
        row_count = interactions.stats.row_count
        if self.settings.until:
            gates.check_freshness(source, interactions.stats.timeline, self.cutoff.timestamp(), self.settings)
        gates.check_row_count(source, row_count, self.previous_record, self.settings)

        guest_share = interactions.guest_row_count / interactions.stats.valid_row_count
        last_day_share = statistics.compute_last_day_guest_share(interactions, self.settings)
        gates.check_guest_share(source, guest_share, last_day_share, self.previous_record, self.settings)
        return {"rows": row_count, "guest_share": guest_share}

    def check_quality(self, model_name: str) -> gates.Quality:
        """Check the nDCG of `model_name` in `QUALITY_DIRECTORY` against the baselines and the previous run.

        Returns:
            The model's and the baselines' nDCG, with standard errors.

        Raises:
            GateError: If the nDCG is significantly too low, or could not be measured.
            StorageError: If the step `evaluate` has not finished.
        """
        quality = self._read_quality(model_name)
        gates.check_quality(quality, self.previous_record, self.settings)
        return quality

    def compute_list_targets(
        self, interactions: Rows, settings: Settings, candidates: str | None, n: int
    ) -> dict[str, Any]:
        """Compute the targets that `publish` compares the lists with, and reject truncated candidates before training.

        Args:
            interactions: The training data.
            settings: The shared settings, with `seen` decided.
            candidates: The path of the candidate table, if any.
            n: The requested list length.

        Returns:
            The fields for the manifest of `TARGETS_DIRECTORY`.

        Raises:
            GateError: If `candidates` covers too few of the recent interactions.
        """
        rules = self.runtime.read_inputs({"candidates": candidates}, settings, interactions.input_format)
        candidate_rows = rules.get("candidates")
        targets = statistics.compute_list_targets(interactions, candidate_rows, n, settings)
        if candidate_rows:
            gates.check_candidate_coverage(
                candidate_rows.name, targets.candidate_coverage, self.previous_record, self.settings
            )
        return asdict(targets)

    def check_results(self, model_name: str) -> dict[str, Any]:
        """Apply the gates to the results of `model_name`, and return the record for `publish`.

        Raises:
            GateError: If a check fails.
            StorageError: If an earlier step has not finished.
        """
        metrics = self._check_metrics(model_name)
        paths = {key: str((self.directory / path).absolute) for key, path in PUBLISHED_PATHS.items()}
        return {"name": self.name, "until": self.cutoff.isoformat(), **metrics, **paths}

    def publish(self, record: dict[str, Any]) -> str:
        """Mark the run as finished with `record`, and point `latest.json` to the latest run.

        Returns:
            The name of the published run. It differs from `name` if a later run has finished already.
        """
        publishing.mark_finished(self.directory, record)
        published_name: str = publishing.update_pointer(self.root)["name"]
        if published_name == self.name:
            self.prune_old_runs()
        return published_name

    def prune_old_runs(self) -> None:
        """Delete old runs, because their models contain user histories.

        The previously published run is kept, because consumers may still be reading it.
        """
        protected_names = {self.name, self.published_record.get("name")}
        publishing.prune_runs(self.root, self.settings.keep, protected_names)

    def _check_metrics(self, model_name: str) -> dict[str, Any]:
        """Apply the gates to the outputs of the earlier steps, and return the metrics for `latest.json`."""
        input_manifest = self._require_manifest(INPUT_DIRECTORY)
        quality = self.check_quality(model_name)

        run_manifest = self._require_manifest(RUN_DIRECTORY)
        fallback_share = run_manifest["tables"]["recommendations"]["fallback_share"]
        gates.check_fallback_share(fallback_share, self.previous_record, self.settings)

        targets = self._read_list_targets()
        lists_path = self.directory / PUBLISHED_PATHS["recommendations"]
        with run_log.suspend_recording():
            spec = replace(INPUT_SPECS["pairs"], purpose="recommendations", may_be_empty=True)
            list_stats = statistics.compute_list_stats(self.runtime.read_rows(str(lists_path), spec, InputSettings()))
        gates.check_lists(str(lists_path), list_stats, targets, self.previous_record, self.settings)

        self._require_manifest(SIMILAR_DIRECTORY)
        return {
            "rows": input_manifest["rows"],
            "guest_share": input_manifest.get("guest_share", 0),
            "ndcg": quality.ndcg,
            "ndcg_standard_error": quality.standard_error,
            "fallback_share": fallback_share,
            "n": targets.n,
            "seen": run_manifest["settings"]["seen"],
            "candidate_coverage": targets.candidate_coverage,
            **asdict(list_stats),
        }

    def _read_list_targets(self) -> gates.ListTargets:
        targets_manifest = self._require_manifest(TARGETS_DIRECTORY)
        return gates.ListTargets(**{field.name: targets_manifest[field.name] for field in fields(gates.ListTargets)})

    def _read_quality(self, model_name: str) -> gates.Quality:
        quality_manifest = self._require_manifest(QUALITY_DIRECTORY)
        metrics = quality_manifest["metrics"]
        if "ndcg" not in metrics["popular"]:
            raise GateError(
                "Not published: nDCG is undefined, because no test user has interactions in the training set. "
                f"Try {format_flag('split', 'last')} or {format_flag('split', 'random')}."
            )
        # The standard errors are absent if an older version ran the step `evaluate`.
        standard_errors = quality_manifest.get("ndcg_standard_errors", {}).get(model_name, {})
        baselines = list_baselines(self.settings.model_copy(update={"seen": quality_manifest["settings"]["seen"]}))
        return gates.Quality(
            ndcg=metrics[model_name]["ndcg"],
            standard_error=standard_errors.get("mean", 0.0),
            baseline_ndcgs={baseline: metrics[baseline]["ndcg"] for baseline in baselines},
            difference_errors=standard_errors.get("differences", {}),
        )

    def _require_manifest(self, subdirectory: str) -> dict[str, Any]:
        """Return the manifest of `subdirectory`. Raise StorageError if the step that writes it has not finished."""
        path = self.directory / subdirectory
        step_manifest = manifest.read_manifest(path)
        if step_manifest is None:
            raise StorageError(f"{path} is not finished. Run the steps in order: {', '.join(STEPS)}.", path)
        return step_manifest
