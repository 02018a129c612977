"""Hypotheses of the form: one (run, measure) scores higher than another."""

from typing import NamedTuple


class Claim(NamedTuple):
    text: str
    better: tuple[str, str]
    worse: tuple[str, str]


def _compare_runs(text: str, measure: str, better: str, worse: str) -> Claim:
    return Claim(text, (better, measure), (worse, measure))


def _compare_measures(text: str, run: str, better: str, worse: str) -> Claim:
    return Claim(text, (run, better), (run, worse))


_SPEAKER, _LISTENER, _ENSEMBLE = "given/speaker", "given/listener", "given/ensemble"
_NOISY_OR, _MAX, _IMAGE = "given/mil_noisy_or", "given/mil_max", "given/mil_image"
_ANSWER = "given/answer"  # the ensemble fused with the composer
_GREEDY, _RERANKED = "greedy/cider_d", "reranked/cider_d"

PAPERS = (
    _compare_runs("MMI helps the baseline", _SPEAKER, "baseline-mmi", "baseline"),
    _compare_runs("MMI helps the speaker", _SPEAKER, "speaker-mmi", "speaker"),
    _compare_runs("Comparison features help", _SPEAKER, "speaker-mmi", "baseline-mmi"),
    _compare_runs("The listener helps the speaker", _SPEAKER, "speaker-listener", "speaker-mmi"),
    _compare_runs(
        "The reinforcer helps the speaker", _SPEAKER, "speaker-reinforcer", "speaker-mmi"
    ),
    _compare_runs(
        "The reinforcer adds to the listener's help", _SPEAKER, "slr", "speaker-listener"
    ),
    _compare_runs("Joint training helps the listener", _LISTENER, "slr", "listener"),
    _compare_measures("The ensemble beats the speaker", "slr", _ENSEMBLE, _SPEAKER),
    _compare_measures("The ensemble beats the listener", "slr", _ENSEMBLE, _LISTENER),
    _compare_runs("Comparison features raise CIDEr-D", _GREEDY, "speaker-mmi", "baseline-mmi"),
    _compare_runs("The listener raises CIDEr-D", _GREEDY, "speaker-listener", "speaker-mmi"),
    _compare_runs("The reinforcer raises CIDEr-D", _GREEDY, "speaker-reinforcer", "speaker-mmi"),
    _compare_measures("Reranking raises CIDEr-D", "slr", _RERANKED, _GREEDY),
    _compare_runs("Max-margin beats likelihood", _IMAGE, "mil-max-margin", "mil-likelihood"),
    Claim("The negative bag beats max-margin", ("mil", _NOISY_OR), ("mil-max-margin", _IMAGE)),
    _compare_runs("The negative bag beats both bags", _NOISY_OR, "mil", "mil-both-bags"),
    _compare_measures("Noisy-or beats max", "mil", _NOISY_OR, _MAX),
    _compare_measures("Noisy-or beats the image alone", "mil", _NOISY_OR, _IMAGE),
    _compare_runs("Appearance helps", _ENSEMBLE, "slr", "slr-blind"),
)

# No claim compares with the paper preset, which is undertrained with the reduced settings.
DEFAULT = (
    _compare_runs("The speaker helps", _ANSWER, "default", "default-no-speaker"),
    _compare_runs("MIL helps", _ANSWER, "default", "default-no-mil"),
    _compare_runs("The reinforcer helps", _ANSWER, "default", "default-no-reinforcer"),
    _compare_measures("The composer helps", "default", _ANSWER, _ENSEMBLE),
    _compare_runs("The reinforcer helps the speaker", _SPEAKER, "default", "default-no-reinforcer"),
    _compare_runs("The reinforcer raises CIDEr-D", _RERANKED, "default", "default-no-reinforcer"),
    _compare_runs(
        "The reinforcer makes greedy phrases unambiguous",
        *("greedy/unambiguous", "default", "default-no-reinforcer"),
    ),
    _compare_measures("Reranking raises CIDEr-D", "default", _RERANKED, _GREEDY),
    _compare_measures(
        "Reranking makes phrases unambiguous",
        *("default", "reranked/unambiguous", "greedy/unambiguous"),
    ),
)
