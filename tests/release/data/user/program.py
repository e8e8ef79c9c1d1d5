"""Uses every name of the first release's `ridgepoint.calls`, on the CPU executor."""

import ml_dtypes
import numpy as np

from ridgepoint import calls
from ridgepoint.calls import Choice, Context, Packed, TableWarning, Typed

bf16 = ml_dtypes.bfloat16
context = calls.open_context("cpu", seed=1)
assert isinstance(context, Context) and issubclass(TableWarning, UserWarning)

x = calls.fill_normal(context, np.empty((4, 128), np.float32), mean=0, deviation=1)
w = calls.fill_uniform(context, np.empty((32, 128), np.float32), low=-1, high=1)
assert (context.seed, context.offset) == (1, 36 * 128)
xq, x_scale = calls.quantise_activations(context, x, scaling="tensor", dtype="e4m3")
wq, w_scale = calls.quantise_weights(context, w)
weights, y = Packed(Typed(wq.view(np.uint8), "e4m3")), np.empty((4, 32), bf16)
choice = calls.prepare(calls.gemm_fp8, context, xq, weights, x_scale, w_scale, y, chained=True)
assert isinstance(choice, Choice) and choice.params["weights"] == "packed"
print(choice.variant, choice.source, choice.decision, choice.workspace_bytes, sep="; ")
memory = np.zeros(2048, np.uint8)
with context.using(stream := context.new_stream()):
    calls.lend_workspace(context, memory[-memory.ctypes.data % 256 :], stream=stream)
    calls.gemm_fp8(context, xq, weights, x_scale, w_scale, y, atomic=True, fast_accumulation=True)
context.synchronize()
assert np.abs(y - x @ w.T).max() < 1

ones, b = np.ones((8, 16), bf16), np.ones((8, 8), bf16)
print(calls.gemm(context, ones, ones, np.empty((8, 8), bf16), layout="nt")[0, 0])
print(calls.lora(context, ones, ones, ones, b, np.empty((8, 8), bf16), alpha=0.5)[0, 0])

logits, targets, dlosses = np.zeros((2, 4), bf16), np.array([1, 3]), np.ones(2, np.float32)
losses = calls.cross_entropy(context, logits, targets, dlosses, dlosses.copy(), ignore_index=3)
print(f"{losses[0]:.3f} {losses[1]:.3f}")
dlogits, probs = np.zeros((2, 4), np.float32), np.full((2, 4), 0.25, np.float32)
print(calls.cross_entropy_backward(context, dlogits, probs, targets, dlosses)[0, 1])
