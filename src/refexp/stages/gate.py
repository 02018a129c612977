"""The `gate` stage: promote the bundle to champion, unless it is too weak on val."""

from pathlib import Path

from refexp.checkpoint.bundle import Bundle
from refexp.config.evaluation import GateConfig
from refexp.data.dataset import open_dataset
from refexp.data.synthetic.phrases import add_generated_phrases
from refexp.errors import GateError, InputError
from refexp.evaluation.champion import lock_champion, open_champion, promote_bundle
from refexp.evaluation.decision import Decision
from refexp.evaluation.model_comparison import compare_models
from refexp.files import write_json
from refexp.modeling.extraction.store import FeatureStore
from refexp.progress import console
from refexp.stages.start import get_parent_directory


def gate(
    config: GateConfig,
    *,
    dataset: Path,
    features: Path,
    start: Path,
    bundle: Path,
    output_directory: Path,
) -> None:
    decision = run_gate(
        config,
        dataset=dataset,
        features=features,
        start=start,
        bundle=bundle,
        output_directory=output_directory,
    )
    if not decision.passed:
        heading = f"the gate refused model {decision.challenger.model}. On val:"
        next_steps = (
            f"The refused model is in {bundle}, and {config.champion} is unchanged. To try the "
            f"model anyway, pass --model {bundle}. To improve it, look at the misses in the "
            "evaluation report, and add or correct data. To accept it, relax the setting that is "
            "named above and run again."
        )
        details = "\n  ".join([heading, *decision.reasons, *decision.notes])
        raise GateError(f"{details}\n{next_steps}")


def run_gate(
    config: GateConfig,
    *,
    dataset: Path,
    features: Path,
    start: Path,
    bundle: Path,
    output_directory: Path,
) -> Decision:
    """Like `gate`, but return a failing decision. `metrics.json` is written only on a pass."""
    for directory in (dataset, features, start, bundle, output_directory):
        if config.champion.resolve().is_relative_to(directory.resolve()):
            raise InputError(f"gate.champion must lie outside {directory}, which a stage rewrites")
    with lock_champion(config.champion):
        for name in ("metrics.json", "decision.json", "promotion.json"):
            (output_directory / name).unlink(missing_ok=True)
        challenger, baselines = Bundle.open(bundle), _open_baselines(config.champion, start)
        decision = compare_models(
            config,
            challenger,
            baselines,
            add_generated_phrases(open_dataset(dataset)),
            FeatureStore(features),
        )
        write_json(output_directory / "decision.json", decision.to_document())
        if decision.passed:
            lines = [f"the gate passed: model {challenger.id} is now {config.champion}"]
            if archive_directory := promote_bundle(challenger, config.champion):
                lines.append(f"The champion that it replaced is in {archive_directory}")
            replaced = archive_directory and str(archive_directory)
            promotion = {"champion": str(config.champion), "replaced": replaced}
            write_json(output_directory / "promotion.json", promotion)  # For the deploy stage.
            write_json(output_directory / "metrics.json", {"model": challenger.id, "passed": True})
            console.print("\n  ".join([*lines, *decision.notes]))
    return decision


def _open_baselines(champion: Path, start: Path) -> dict[str, Bundle]:
    parent = get_parent_directory(start)
    baselines = {
        "champion": open_champion(champion),
        "starting model": Bundle.open(parent) if parent else None,
    }
    return {name: bundle for name, bundle in baselines.items() if bundle}
