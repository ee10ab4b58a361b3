"""The weights of a layer: by a driver's `get_weights` and `set_weights`, or Keras's on any framework.

Scripts quote this file.
"""

from __future__ import annotations

import sys
from typing import Any


def is_keras_layer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("keras"), "Layer", ()))


def weights_of(driver: Any, layer: Any) -> dict[str, tuple[Any, bool]]:
    """Each array by name, and whether it is trained. Anything but a layer has none."""
    if not is_keras_layer(layer):
        return driver.get_weights(layer) if hasattr(driver, "get_weights") else {}
    # A variable's own path holds a count of the layers that the process has made, which differs from run to run.
    names = [variable.name for variable in layer.variables]
    names = [name if names.count(name) == 1 else f"{name}_{k}" for k, name in enumerate(names)]
    return {name: (variable, variable.trainable) for name, variable in zip(names, layer.variables, strict=True)}


def substitute(undo: Any, driver: Any, changes: list[tuple[Any, dict[str, Any]]]) -> None:
    """Give each layer new weights by name, in place of the last ones, until the `ExitStack` `undo` is closed.

    They outlast the call, since a backward pass may read them.
    """
    undo.close()
    variables = []
    for layer, tensors in changes:
        own = {name: x for name, (x, _) in weights_of(driver, layer).items() if name in tensors}
        if is_keras_layer(layer):
            variables += [(variable, tensors[name]) for name, variable in own.items()]
        elif own:
            undo.callback(driver.set_weights, layer, own)
            driver.set_weights(layer, {name: tensors[name] for name in own})
    if variables:
        undo.enter_context(sys.modules["keras"].StatelessScope(variables))
