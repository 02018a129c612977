"""The `reward`, `joint` and `mil` stages: each trains one network on the stored candidates."""

from pathlib import Path

from refexp.config.training import JointConfig, MilConfig, RewardConfig, ScheduleConfig
from refexp.data.dataset import open_dataset
from refexp.data.synthetic.phrases import has_phrases
from refexp.devices import select_device
from refexp.fingerprint import compute_fingerprint, prepare_resume_directory
from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.regions.paper_visual import initialize_from_fc8
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.start import get_parent_directory
from refexp.training.examples import Examples
from refexp.training.joint import JointObjective
from refexp.training.loop import report_untrained, train
from refexp.training.mil import MilObjective
from refexp.training.reward import RewardObjective
from refexp.training.warm_start import initialize_network


def train_reward(
    config: RewardConfig,
    *,
    dataset: Path,
    vocabulary: Path,
    candidates: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    if _reuse_parent_network(RewardModel, dataset, vocabulary, start, output_directory):
        return
    examples = Examples(dataset, vocabulary, candidates)
    network_config = examples.network_config(config.width, comparison=True)
    network = _initialize_network(RewardModel, network_config, examples, start, config.seed)
    inputs = (dataset, vocabulary, candidates, start)
    _train_and_save(
        RewardObjective(network, examples), config, inputs, output_directory, work_directory
    )


def train_joint(
    config: JointConfig,
    *,
    dataset: Path,
    vocabulary: Path,
    candidates: Path,
    reward: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    if _reuse_parent_network(SpeakerListener, dataset, vocabulary, start, output_directory):
        return
    examples = Examples(dataset, vocabulary, candidates)
    reward_model = RewardModel.open(reward, examples.vocabulary).to(select_device())
    listens = bool(config.weights.listener) or examples.architecture.speaker_always_listens
    network_config = examples.network_config(
        config.width,
        comparison=config.comparison,
        appearance=config.appearance,
        uses_listener_embedding=listens,
    )
    network = _initialize_network(SpeakerListener, network_config, examples, start, config.seed)
    inputs = (dataset, vocabulary, candidates, reward, start)
    _train_and_save(
        JointObjective(network, reward_model, examples, config),
        config,
        inputs,
        output_directory,
        work_directory,
    )


def train_mil(
    config: MilConfig,
    *,
    dataset: Path,
    vocabulary: Path,
    candidates: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    if _reuse_parent_network(ContextModel, dataset, vocabulary, start, output_directory):
        return
    examples = Examples(dataset, vocabulary, candidates)
    network_config = examples.network_config(config.width, comparison=False)
    network = _initialize_network(ContextModel, network_config, examples, start, config.seed)
    inputs = (dataset, vocabulary, candidates, start)
    _train_and_save(
        MilObjective(network, examples, config), config, inputs, output_directory, work_directory
    )


def _reuse_parent_network[N: VocabularyNetwork](
    network_type: type[N], dataset: Path, vocabulary: Path, start: Path, output_directory: Path
) -> bool:
    """Save the parent's network unchanged if `dataset` has no phrases. Return whether it did."""
    if not (parent := get_parent_directory(start)) or has_phrases(open_dataset(dataset)):
        return False
    (output_directory / network_type.file).unlink(missing_ok=True)
    if (parent / network_type.file).exists():  # the reward model is optional
        config, words = network_type.read_config(parent), Vocabulary.open(vocabulary)
        initialize_network(network_type, config, words, parent, seed=0).save(output_directory)
    report_untrained(output_directory)
    return True


def _initialize_network[N: VocabularyNetwork](
    network_type: type[N], network_config: NetworkConfig, examples: Examples, start: Path, seed: int
) -> N:
    parent = get_parent_directory(start)
    network = initialize_network(network_type, network_config, examples.vocabulary, parent, seed)
    if examples.fc8 and not parent:
        initialize_from_fc8(network, examples.fc8)
    return network


def _train_and_save(
    objective: RewardObjective | JointObjective | MilObjective,
    schedule: ScheduleConfig,
    inputs: tuple[Path, ...],
    output_directory: Path,
    work_directory: Path,
) -> None:
    checkpoints = prepare_resume_directory(
        work_directory, compute_fingerprint(schedule, *inputs, module=__name__)
    )
    train(objective, schedule, output_directory=output_directory, checkpoints=checkpoints)
    objective.network.save(output_directory)
