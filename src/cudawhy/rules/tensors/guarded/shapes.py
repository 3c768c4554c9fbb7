"""The likely repair for operands whose shapes do not fit a layer or a product."""

from math import prod

from cudawhy.model.observations import Module, Operand
from cudawhy.model.steps import ChangeCode, Inspect, Step
from cudawhy.rules.tensors.guarded.findings import Reading, layer, sizes, with_change


def into_linear(given: Operand, module: Module) -> Reading | None:
    shape, wanted = given.shape, module.inputs
    if not shape or not wanted or shape[-1] == wanted:
        return None
    flat, into = prod(shape[1:]), f"{sizes(shape)} into {layer(module)}"
    flatten = ChangeCode("Flatten all but the batch dimension before the layer.", "x = torch.flatten(x, 1)")
    if len(shape) > 2 and flat == wanted:
        return Reading(f"{into} needs a flatten", [flatten])
    if len(shape) == 1 and wanted == 1:
        return with_change(f"{into} lacks its dimension of features", "Make each value a row.", "x = x.unsqueeze(1)")
    if len(shape) == 1 and shape[0] % wanted == 0:
        keep = ChangeCode("Where you flatten, keep the batch dimension.", flatten.command)
        return Reading(f"{into}: the batch dimension was flattened too", [keep])
    if len(shape) > 3 and shape[1] == wanted:
        pool = ChangeCode("Average over the image first.", f"x = x.mean(dim={tuple(range(2, len(shape)))})")
        advice = f"Or, to apply it at each position, move the channels last. Flattened, it would need {flat} inputs."
        return Reading(f"{into} needs pooling", [pool, ChangeCode(advice)])
    if len(shape) in (2, 3) and shape[-2] == wanted:
        advice = "If the features lie in the dimension before the last, swap the two."
        fix = [ChangeCode(advice, "x = x.transpose(-1, -2)"), _resize(module, shape[-1])]
        # In a matrix, that dimension is more often the batch.
        return Reading(f"{into}: the layer reads the last dimension", fix if len(shape) == 3 else fix[::-1])
    if len(shape) > 3:
        return Reading(f"{into} needs a flatten, and then {flat} inputs", [flatten, _resize(module, flat)])
    return Reading(f"{into}: the layer takes {wanted} features, and gets {shape[-1]}", [_resize(module, shape[-1])])


def _resize(module: Module, inputs: int) -> Step:
    text = f"Give {module.name} {inputs} inputs. After a convolution, that number changes with the image's size."
    return ChangeCode(text, f"nn.Linear({inputs}, {module.outputs})")


def into_convolution(given: Operand, module: Module) -> Reading | None:
    shape, wanted, dims = given.shape, module.inputs, int(module.kind[-2])
    into = f"{sizes(shape)} into {layer(module)}"
    layout = f"[batch, channels, {('length', 'height, width', 'depth, height, width')[dims - 1]}]"
    if len(shape) > dims + 2:
        extra = f"x = x.squeeze({shape.index(1, 1)})" if 1 in shape[1:] else "x = x.flatten(0, 1)"
        drop = ChangeCode(f"It takes {layout}. Drop or merge the extra one.", extra)
        return Reading(f"{into} has too many dimensions", [drop])
    if len(shape) <= dims:
        return with_change(f"{into} has too few dimensions", f"It takes {layout}. Add those that are missing.")
    got = shape[-dims - 1]
    if got == wanted:
        return _smaller_than_the_kernel(shape[-dims:], module, into)
    if shape[-1] == wanted:
        move = f"x = x.movedim(-1, {len(shape) - dims - 1})"
        return with_change(f"{into} has its channels last", f"It takes {layout}. Move the channels forward.", move)
    if len(shape) == dims + 1 and wanted == 1:
        return with_change(f"{into} lacks its channel dimension", f"It takes {layout}.", "x = x.unsqueeze(1)")
    fix = [ChangeCode(f"Give {module.name} in_channels={got}, or change what comes before it to give {wanted}.")]
    if len(shape) == dims + 1:
        advice = f"It takes {layout}. If {got} is the batch, add a dimension of {wanted} channels after it."
        fix.insert(0, ChangeCode(advice))
    elif dims == 2 and wanted == 3 and got in (1, 4):
        advice = f"If these are {'grey' if got == 1 else 'RGBA'} images, convert them as you load them."
        fix.insert(0, ChangeCode(advice, 'image = image.convert("RGB")'))
    return Reading(f"{into}: the layer takes {wanted} channels, and gets {got}", fix)


def _smaller_than_the_kernel(image: tuple[int, ...], module: Module, into: str) -> Reading | None:
    geometry = [module.settings.get(name) for name in ("kernel_size", "dilation", "padding")]
    lists = [values for values in geometry if isinstance(values, list)]
    if "Transpose" in module.kind or len(lists) < 3:
        return None
    if all(size + 2 * pad > step * (kernel - 1) for size, kernel, step, pad in zip(image, *lists, strict=False)):
        return None
    advice = "Use larger inputs, pad, or take out a pooling or strided layer before this one."
    return with_change(f"{into} is smaller than the kernel, {sizes(lists[0])}", advice)


def into_product(function: str, left: Operand, right: Operand) -> Reading | None:
    if not left.shape or not right.shape or function.startswith("conv"):
        return None
    both = f"{left.name} {sizes(left.shape)} and {right.name} {sizes(right.shape)}"
    exact = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}.get(function)
    rows = right.shape[-1 if function == "linear" or len(right.shape) == 1 else -2]
    if left.shape[-1] != rows:
        if len(right.shape) > 1 and left.shape[-1] in right.shape[-2:]:
            fix: Step = ChangeCode(f"Transpose {right.name}, on the right.", f"{right.name}.transpose(-1, -2)")
        elif len(left.shape) > 1 and left.shape[-2] == rows:
            fix = ChangeCode(f"Transpose {left.name}, on the left.", f"{left.name}.transpose(-1, -2)")
        else:
            fix = Inspect(f"Follow both back to where they are made: {left.shape[-1]} and {rows} must be equal.")
        return Reading(f"{both} cannot be multiplied: {left.shape[-1]} columns meet {rows} rows", [fix])
    if exact and exact != (len(left.shape), len(right.shape)):
        fix = ChangeCode("matmul takes any number of dimensions.", f"{left.name} @ {right.name}")
        return Reading(f"{function} takes {exact[0]} and {exact[1]} dimensions, and gets {both}", [fix])
    batches = zip(left.shape[-3::-1], right.shape[-3::-1], strict=False)
    if any(one != other and (exact or 1 not in (one, other)) for one, other in batches):
        advice = "Look for a smaller last batch, or a batch size that is written as a constant."
        return Reading(f"{both} have different batch sizes", [Inspect(advice)])
    return None
