"""How strongly Levenberg–Marquardt's weights decay: in all, and for each feature."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from osculant.fitting.observations import Batch
from osculant.nn.perceptron import Perceptron
from osculant.optim.jacobians import layer_jacobian


@torch.no_grad()
def evidence_decay(model: nn.Module, batch: Batch, decay: float) -> float:
    """The next decay λ in the iteration that maximises the evidence (MacKay, 1992).

    With n residuals r, their Jacobian J and weights w, the data determine γ = tr JᵀJ(JᵀJ + λI)⁻¹
    directions, and λ = γ·|r|²/((n − γ)·|w|²). Zero means that the rows show no sign of noise.
    """
    parameters = [each for each in model.parameters() if each.requires_grad]
    scale = (batch.weights / batch.weights.numel()).sqrt()
    jacobian = layer_jacobian(model, list(parameters), batch.inputs, scale)
    if jacobian is None:
        return 0.0
    rows, count = scale.numel(), sum(each.numel() for each in parameters)
    dual = jacobian.prefers_dual(rows, count)
    identity = torch.eye(rows if dual else count, dtype=scale.dtype)
    gram = decay * identity
    (jacobian.add_dual if dual else jacobian.add_primal)(gram)
    factor, failure = torch.linalg.cholesky_ex(gram)
    if failure:  # The decay is below the rounding error.
        return 0.0
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    determined = len(gram) - decay * float(inverse.square().sum())
    misfit = float(((model(batch.inputs) - batch.targets) * scale).square().sum())
    size = sum(float(each.square().sum()) for each in parameters)
    return determined * misfit / max((int(scale.count_nonzero()) - determined) * size, 1e-300)


@contextlib.contextmanager
def relevance(network: nn.Module, batch: Batch, power: float) -> Iterator[Batch]:
    """Scale each feature by |its weights|^power, and a perceptron's weights to match, for a while.

    The function is unchanged, but a plain decay is now the reweighted form of a penalty on
    |weights|^(2 − 2·power), which damps the features that do not matter. At ½ that is the group
    lasso (Yuan and Lin, 2006).
    """
    if not (power and isinstance(network, Perceptron) and network.hidden):
        yield batch
        return
    weight = network.hidden[0].get_parameter("weight").data
    norms = weight.norm(dim=0).clamp_min(1e-100)
    gates = (norms / norms.square().mean().sqrt()).clamp_min(1e-2) ** power
    weight /= gates
    # A row with a gradient label holds the features, a direction and a switch.
    both = torch.cat([gates, gates, gates.new_ones(1)])[: batch.inputs.shape[1]]
    yield batch._replace(inputs=batch.inputs * both)
    weight *= gates
