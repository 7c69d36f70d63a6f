"""Executes the instructions of a GPU kernel in Python, one thread after another, as MLIR defines them."""

import itertools

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

# Integers are Python's, from 0 up. `n` is the operands' width, and `s` reads one as signed.
INTEGERS = {
    **{name: f"a {sign} b" for name, sign in (("addi", "+"), ("subi", "-"), ("muli", "*"), ("xori", "^"))},
    **{name: f"a {sign} b" for name, sign in (("andi", "&"), ("ori", "|"), ("divui", "//"), ("remui", "%"))},
    "shli": "a << within(b, n)",
    "shrui": "a >> within(b, n)",
    "shrsi": "s(a, n) >> within(b, n)",
    "maxui": "max(a, b)",
    "minui": "min(a, b)",
    "maxsi": "max(s(a, n), s(b, n))",
    "minsi": "min(s(a, n), s(b, n))",
    "divsi": "quotient(s(a, n), s(b, n))",
    "remsi": "s(a, n) - s(b, n) * quotient(s(a, n), s(b, n))",
    "extui": "a",
    "trunci": "a",
    "extsi": "s(a, n)",
    "index_cast": "s(a, n)",
    **dict.fromkeys(("fptosi", "fptoui"), "int(a) if np.isfinite(a) else 12345"),
}
OTHERS = {
    **{name: f"a {sign} b" for name, sign in (("addf", "+"), ("subf", "-"), ("mulf", "*"), ("divf", "/"))},
    **{
        name: f"np.{name}(a)"
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor", "ceil")
    },
    "remf": "np.fmod(a, b)",
    "powf": "a ** b",
    "negf": "-a",
    "absf": "abs(a)",
    "maximumf": "np.maximum(a, b)",
    "minimumf": "np.minimum(a, b)",
    "uitofp": "np.float32(a)",
    "sitofp": "np.float32(s(a, n))",
    "select": "b if a else c",
    "load": "a[within(b, len(a))]",
    "store": "b.__setitem__(within(c, len(b)), a)",
}
INTEGER_TESTS = ["==", "!=", *["<", "<=", ">", ">="] * 2]
FLOAT_TESTS = {1: "==", 2: ">", 3: ">=", 4: "<", 5: "<=", 13: "!="}


def s(value, bits):
    return value - (value >> bits - 1 << bits)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def within(index, size):
    assert 0 <= index < size, "this is undefined on a GPU"
    return index


def bits(value):
    return 64 if str(value.type) == "index" else getattr(value.type, "width", 0)


def expression(operation, name):
    kind, result = name.partition(".")[2], operation.results[0] if len(operation.results) else None
    floating = result is not None and str(result.type) == "f32"
    if kind == "constant":
        value = operation.attributes["value"].value
        return f"np.float32('{value}')" if floating else str(int(value) % 2 ** bits(result))
    if kind == "cmpf":
        return f"int(a {FLOAT_TESTS[operation.attributes['predicate'].value]} b)"
    if kind == "cmpi":
        test = operation.attributes["predicate"].value
        return ("int(s(a, n) {} s(b, n))" if 2 <= test < 6 else "int(a {} b)").format(INTEGER_TESTS[test])
    if kind == "bitcast":
        same = operation.operands[0].type == result.type
        return "a" if same else "np.uint32(a).view(np.float32)" if floating else "int(a.view(np.uint32))"
    return f"({INTEGERS[kind]}) & {2 ** bits(result) - 1}" if kind in INTEGERS else OTHERS[kind]


def as_python(block):
    """The source of a function with the block's arguments."""
    names, numbers = {}, itertools.count()

    def named(values):
        return [names.get(value) or names.setdefault(value, f"v{next(numbers)}") for value in values]

    def moved(targets, sources):
        return f"[{', '.join(named(targets))}] = [{', '.join(named(sources))}]"

    def lines(block):
        for operation in (each.operation for each in block.operations):
            name, operands = operation.name, list(operation.operands)
            if name == "scf.while":
                test, body = (region.blocks[0] for region in operation.regions)
                going, *passed = list(test.operations)[-1].operands
                yield from (moved(test.arguments, operands), "while True:")
                turn = [*lines(test), f"if not {named([going])[0]}: break", moved(body.arguments, passed), *lines(body)]
                yield from (f" {line}" for line in (*turn, moved(test.arguments, list(body.operations)[-1].operands)))
                yield moved(operation.results, passed)
            elif name == "scf.if":
                yield f"if {named(operands)[0]}:"
                yield from (f" {line}" for line in lines(operation.regions[0].blocks[0]))
            elif not name.startswith("scf."):
                given = "".join(f"{letter} = {each}; " for letter, each in zip("abc", named(operands), strict=False))
                target = "".join(f"{each} = " for each in named(operation.results))
                yield f"{given}n = {bits(operands[0]) if operands else 0}; {target}{expression(operation, name)}"

    return "\n ".join([f"def thread({', '.join(named(block.arguments))}):", *lines(block)])


def signed(dtype):
    return np.dtype(dtype.name.removeprefix("u"))


def launch(body, threads, inputs, updated):
    """In place of `hrl_jax.backend.threads.launch.launch`."""
    with mlir.make_ir_context(), ir.Location.unknown():
        types = [
            ir.MemRefType.get(each.shape, mlir.dtype_to_ir_type(signed(each.dtype))) for each in (*inputs, *updated)
        ]
        with ir.InsertionPoint((module := ir.Module.create()).body):
            block = func.FuncOp("thread", ([ir.IndexType.get(), *types], [])).add_entry_block()
        with ir.InsertionPoint(block):
            body(*block.arguments)
            source = as_python(block)
            func.return_([])
        module.operation.verify()
    exec(source, scope := {"np": np, "s": s, "quotient": quotient, "within": within})

    def run(*arrays):
        arrays = list(map(np.asarray, arrays))
        stored = [each if each.dtype == np.float32 else each.view(f"u{each.itemsize}") for each in arrays]
        buffers = [list(each) if each.dtype == np.float32 else each.tolist() for each in stored]
        with np.errstate(all="ignore"):
            for thread in range(threads):
                scope["thread"](thread, *buffers)
        results = [
            np.array(new, old.dtype).view(like.dtype) for new, old, like in zip(buffers, stored, arrays, strict=True)
        ]
        for result, array in zip(results[: len(inputs)], arrays, strict=False):
            np.testing.assert_array_equal(result, array)
        return results[len(inputs) :]

    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in updated]
    return jax.pure_callback(run, shapes, *inputs, *updated)
