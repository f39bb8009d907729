"""The maximal update parametrization of a model: its multipliers, initial scales and optimizer groups."""

from collections.abc import Mapping
from typing import Any

from nnparams import arguments
from nnparams.diagnostics.growth import growths
from nnparams.diagnostics.subject import Subject, is_table
from nnparams.tables import fold, format_table, listed


class Parametrization:
    """What `mup` returns. It prints as a table, and each framework adds `initialize`."""

    def __init__(
        self,
        subject: Subject,
        base: Subject,
        layers: Mapping[str, Any],
        layouts: Mapping[str, str] | None,
        readout: str | bool | None,
    ) -> None:
        if not isinstance(layouts, Mapping | None):
            raise TypeError(f"layouts={layouts!r} is not a dict; write it like {{'*.gate': 'oi'}}")
        if readout is not None and readout is not False and readout not in layers:
            raise ValueError(
                f"readout={readout!r} is not a layer; the layers are {listed(filter(None, layers))}"
            )
        self._subject, self._base = subject, base
        parameters = subject.parameters()
        self._growths, tied = growths(parameters, base.parameters(), layouts or {})
        self._has_grown = any(growth.kind != "fixed" for growth in self._growths.values())
        tables = [
            width
            for each in parameters
            if any(is_table(each.shape, use.axes) for use in each.uses)
            and (width := self._growths[each.name].outputs) != 1
        ]
        has_readout = tied or any(growth.kind == "output" for growth in self._growths.values())
        if tables and not has_readout and readout is None:
            raise ValueError(
                "model has an embedding but no output layer. If forward multiplies by the table itself, pass "
                "readout=, the name of the layer whose output it multiplies; if not, pass readout=False"
            )
        of_inputs = {id(use.layer): multiplier for use, multiplier in tied}
        for name, layer in layers.items():
            of_output = 1 / tables[0] if tables and name == readout else 1
            subject.multiply(layer, of_inputs.get(id(layer), 1), of_output)

    def groups(
        self,
        lr: float,
        optimizer: str = "adam",
        *,
        weight_decay: float | None = None,
        eps: float | None = None,
    ) -> list[dict[str, Any]]:
        """Parameter groups for `"adam"`, `"adamw"` or `"sgd"`, from the settings tuned on the base.

        With `weight_decay`, each step shrinks a weight by the same share as in the base. Adam's `eps`
        falls with the gradient. A setting that is left out is the optimizer's own, in every group.
        """
        lr = arguments.non_negative("lr", lr)
        optimizer = arguments.choice("optimizer", optimizer, self._subject.optimizers)
        if eps is not None and optimizer == "sgd":
            raise ValueError(f"eps={eps!r} is Adam's; leave it out for optimizer='sgd'")
        groups: dict[tuple[float, ...], dict[str, Any]] = {}
        for parameter in self._subject.parameters():
            growth = self._growths[parameter.name]
            settings = {"lr": lr * growth.rate(optimizer)}
            if weight_decay is not None:
                decay = arguments.non_negative("weight_decay", weight_decay)
                settings["weight_decay"] = decay / growth.rate(optimizer)
            if eps is not None:
                settings["eps"] = arguments.non_negative("eps", eps) / growth.outputs
            group = groups.setdefault(
                (growth.rate(optimizer), *settings.values()), {"params": [], **settings}
            )
            group["params"] += parameter.tensors
        return list(groups.values())

    def __repr__(self) -> str:
        rows = (
            (
                name,
                growth.kind,
                *(f"{x:.3g}" for x in (growth.scale, growth.rate("adam"), growth.rate("sgd"))),
            )
            for name, growth in self._growths.items()
        )
        return format_table(("parameter", "kind", "scale ×", "Adam's lr ×", "SGD's lr ×"), fold(rows))
