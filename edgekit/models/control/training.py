"""`edgekit train control`, from the id of an environment to the files that a `Policy` loads."""

from os import PathLike

from edgekit.errors import EdgekitError
from edgekit.export import export_model
from edgekit.models.control.graph import policy_graph
from edgekit.models.control.learning import fit
from edgekit.models.control.recipe import PRESETS, Recipe
from edgekit.progress import ProgressDisplay
from edgekit.tasks.control.policy import Settings
from edgekit.training.outputs import Outputs, Trained
from edgekit.training.processes import process_count


def train_control(
    environment: str,
    output: str | PathLike[str],
    recipe: Recipe = PRESETS["edge"],
    *,
    device: str = "cpu",
    progress: bool = False,
) -> Trained:
    """Writes NAME.onnx, and an fp32 NAME.edgekit if that is the output. It resumes."""
    if process_count() > 1:
        raise EdgekitError("a policy trains in one process; run it without torchrun")
    files = Outputs.named(output)
    with ProgressDisplay(shown=progress) as display:
        controller, outcome = fit(environment, recipe, files.checkpoint, device=device, progress=display)
    files.write_graph(policy_graph(controller, Settings(environment=environment, epsilon=recipe.epsilon)))
    report = export_model(files.graph, files.bundle, progress=progress) if files.bundle else None
    return Trained(files.graph, files.checkpoint, outcome, report)
