"""Each operator against PyTorch's own tests of a custom operator, and against plain PyTorch."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")
linear_loss = pytest.importorskip("ridgepoint.torch.linear_loss")
F, ops = torch.nn.functional, torch.ops.ridgepoint


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=device, dtype=dtype).requires_grad_()


def assert_same_with_gradients(ours, theirs, inputs, share):
    """`theirs` runs in FP64. Errors are held to a share of each result's largest element."""
    wide = [each.detach().double().requires_grad_() for each in inputs]
    found, wanted = ours(*inputs), theirs(*wide)
    weights = torch.rand_like(wanted).to(found.dtype) + 0.5
    gradients = (
        torch.autograd.grad(found, inputs, weights),
        torch.autograd.grad(wanted, wide, weights.double()),
    )
    for a, b in ((found, wanted), *zip(*gradients, strict=True)):
        assert a.shape == b.shape and (a - b).abs().max() <= share * b.abs().max()


def test_importing_ridgepoint_does_not_import_pytorch():
    code = "import sys, ridgepoint, ridgepoint.calls; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def samples(device):
    tall = rp.Fp8Linear.from_linear(torch.nn.Linear(32, 128, device=device))
    x, w, bias = normal(device, 2, 3, 32), normal(device, 16, 32), normal(device, 16)
    (xq, x_scale), (wq, w_scale) = (ops.quantise_fp8(each.detach(), "row") for each in (x, w))
    logits, targets = normal(device, 6, 16, dtype=torch.float32), torch.arange(6, device=device)
    ones, flat, rest = torch.ones(6, device=device), normal(device, 6, 32), (-100, 0.0, 0.0, 4)
    plain = [each.detach() for each in (flat, w)]

    def as_bytes(*shape):
        values, scale = ops.quantise_fp8(normal(device, *shape).detach())
        return values.view(torch.uint8), scale

    return {
        "quantise_fp8": (x.detach(), "block"),
        # opcheck cannot compare FP8 arguments with their copies.
        "gemm_fp8": (
            xq.view(torch.uint8),
            wq.view(torch.uint8),
            x_scale,
            w_scale,
            bias.detach(),
            "row",
        ),
        "mlp_fp8": (x.detach(), x[0, 0].detach(), *as_bytes(32, 32), *as_bytes(32, 16)),
        "gemm_w4": (x.detach(), as_bytes(16, 16)[0], bias.detach()[:, None].clone()),
        "linear_fp8": (
            x.detach(),
            wq.view(torch.uint8),
            w_scale,
            None,
            bias.detach(),
            "row",
            "none",
        ),
        "linear_w4": (
            x.detach(),
            rp.W4Linear(32, 16, False, device).weight,
            None,
            32,
            16,
            128,
            False,
            False,
        ),
        "stacked_fp8": (
            x.detach(),
            *[tall.weight.view(torch.uint8)] * 2,
            None,
            *[tall.weight_scale] * 2,
            *[None] * 4,
            2,
            128,
            "row",
            "none",
        ),
        "stacked_w4": (
            x.detach(),
            *[rp.W4Linear(32, 128, False, device).weight] * 2,
            *[None] * 4,
            2,
            128,
            32,
            256,
            128,
            False,
            False,
        ),
        "paged_attention": (
            normal(device, 1, 2, 64).detach(),
            *normal(device, 2, 1, 16, 1, 64).detach(),
            targets.int()[None, :1],
            targets.int()[5:].clone(),
        ),
        "gemm": (x, w),
        "lora": (x, w, normal(device, 8, 32), normal(device, 16, 8), bias, 0.5),
        "cross_entropy": (logits, targets),
        "cross_entropy_gradient": (logits.detach(), targets, ones),
        "cross_entropy_backward": (logits.detach().clone(), logits.detach(), targets, ones),
        "linear_cross_entropy": (flat, w, targets, ones[0] / 6, True, True, True, *rest),
        "scale_gradient": (w.detach().clone(), ones[0] / 6),
        "linear_cross_entropy_and_gradients": (*plain, targets, ones, True, False, *rest),
    }


@pytest.mark.slow
def test_every_operator_passes_opcheck(device):
    given = samples(device)
    assert {f"ridgepoint::{name}" for name in given} == {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ridgepoint::")
    }
    for name, arguments in given.items():
        torch.library.opcheck(getattr(ops, name), arguments)


@pytest.mark.parametrize("layout", ["nt", "nn", "tn", "tt"])
@pytest.mark.filterwarnings("ignore::ridgepoint.calls.SlowCallWarning")
def test_gemm_and_its_gradients(device, layout):
    def stored(letter, *shape):
        return normal(
            device, *shape[:-2], *shape[-2:][:: -1 if letter == "t" else 1], dtype=torch.float32
        )

    def in_pytorch(x, w, bias):
        x, w = (t.mT if letter == "t" else t for t, letter in zip((x, w), layout, strict=True))
        return x @ w + bias

    for batch in ((), (2,)):
        inputs = (
            stored(layout[0], *batch, 3, 5),
            stored(layout[1], *batch, 5, 7),
            normal(device, 7, dtype=torch.float32),
        )
        assert_same_with_gradients(lambda *t: ops.gemm(*t, layout), in_pytorch, inputs, 1e-5)


def test_lora_and_its_gradients(device):
    inputs = [normal(device, *shape) for shape in ((2, 3, 32), (16, 32), (8, 32), (16, 8), (16,))]
    assert_same_with_gradients(
        lambda *tensors: ops.lora(*tensors, 0.5),
        lambda x, w, a, b, bias: F.linear(x, w + 0.5 * b @ a, bias),
        inputs,
        0.02,
    )


OPTIONS = [{}, {"label_smoothing": 0.1, "softcap": 2.0, "ignore_index": 3}]


def loss_in_pytorch(logits, targets, softcap=None, **options):
    capped = softcap * torch.tanh(logits / softcap) if softcap else logits
    return F.cross_entropy(capped, targets, **options)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.slow
def test_cross_entropy_stands_in_for_pytorchs(device, reduction, options):
    options = options | {"reduction": reduction}
    targets = torch.tensor([[0, 36, 3], [options.get("ignore_index", -100), 7, 3]], device=device)
    forms = {
        (6, 37): (lambda t: t, targets.flatten()),
        (6, 41): (lambda t: t[:, 1:38], targets.flatten()),
        (2, 37, 3): (lambda t: t, targets),
        (37,): (lambda t: t, targets[0, 1]),
    }
    for shape, (cut, its) in forms.items():
        before = (logits := normal(device, *shape, dtype=torch.float32)).clone()
        assert_same_with_gradients(
            lambda t, cut=cut, its=its: rp.cross_entropy(cut(t), its, **options),
            lambda t, cut=cut, its=its: loss_in_pytorch(cut(t), its, **options),
            [logits],
            1e-5,
        )
        assert torch.equal(logits, before)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_loss_with_its_projection(device, reduction, options):
    options = options | {"reduction": reduction}
    targets = torch.randint(37, (2, 5), device=device)
    targets[0, 1] = options.get("ignore_index", -100)
    assert_same_with_gradients(
        lambda x, w: rp.linear_cross_entropy(x, w, targets, chunk_tokens=4, **options),
        lambda x, w: loss_in_pytorch((x @ w.T).mT, targets, **options),
        [normal(device, *shape, dtype=torch.float32) for shape in ((2, 5, 8), (37, 8))],
        1e-5,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("count", [0, 3, 4096, 70_001])
def test_a_gradient_is_scaled_with_one_rounding(device, dtype, count):
    gradient = normal(device, count, dtype=dtype).detach()
    for factor in torch.tensor([1, 1 / 3, -1.001], device=device):
        wanted = (gradient.float() * factor).to(dtype)
        ops.scale_gradient(gradient, factor)
        assert torch.equal(gradient, wanted)


def test_a_loss_scale_keeps_the_small_gradients_of_a_mean_in_fp16(device):
    """The last class is never a target, and its probability over the tokens is below 2⁻²⁵."""
    x, w = torch.ones(256, 8, device=device), torch.zeros(8, 8, device=device)
    w[-1], targets = -1.25, torch.zeros(256, dtype=torch.long, device=device)
    ours, theirs = w.half().requires_grad_(), w.requires_grad_()
    (1024 * rp.linear_cross_entropy(x.half(), ours, targets)).backward()
    (1024 * F.cross_entropy(x @ theirs.T, targets)).backward()
    torch.testing.assert_close(ours.grad.float(), theirs.grad, rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("tokens", "classes", "rows"),
    [(8192, 128256, 1536), (8192, 50257, 4096), (8192, 500_000, 384), (300, 37, 256), (0, 37, 128)],
)
def test_a_chunk_fits_its_memory_and_is_never_all_of_many_tokens(tokens, classes, rows):
    x, w = (torch.empty(n, 8, dtype=torch.bfloat16, device="meta") for n in (tokens, classes))
    assert linear_loss._chunk_rows(x, w, 0) == rows
    assert rows * classes * 2 <= linear_loss.CHUNK_BYTES


def test_a_frozen_projection_no_tokens_and_a_second_backward_pass(device):
    x, w = (normal(device, rows, 8, dtype=torch.float32) for rows in (5, 37))
    targets = torch.arange(5, device=device)
    loss = rp.linear_cross_entropy(x, w.detach(), targets)
    (wanted,) = torch.autograd.grad(F.cross_entropy(x @ w.T, targets), x)
    torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], wanted)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    rp.linear_cross_entropy(x[:0], w, targets[:0]).backward()
    assert not w.grad.any() and rp.cross_entropy(x[:0], targets[:0], reduction="sum") == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reduction": "avg"}, "reduction: .*mean or sum or none"),
        ({"label_smoothing": 1.5}, "label_smoothing: .*from 0 to 1"),
        ({"softcap": -1.0}, "softcap: "),
        ({"target": torch.ones(4, 8)}, "target: .*class indices"),
        ({"target": torch.ones(2, 2, dtype=torch.long)}, r"target: .*should have \(4,\)"),
    ],
)
def test_a_wrong_argument_of_the_loss_is_named(own_cache, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rp.cross_entropy(**{"input": torch.ones(4, 8), "target": torch.arange(4)} | keywords)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_fused_loss_gives_a_first_derivative_with_a_graph_and_refuses_a_second(
    device, reduction
):
    x, w = (torch.randn(rows, 16, device=device, requires_grad=True) for rows in (4, 24))
    target = torch.arange(4, device=device)
    loss = rp.linear_cross_entropy(x, w, target, reduction=reduction).mean()
    (dx,) = torch.autograd.grad(loss, x, create_graph=True)
    (wanted,) = torch.autograd.grad(torch.nn.functional.cross_entropy(x @ w.T, target), x)
    torch.testing.assert_close(dx, wanted, rtol=1e-3, atol=1e-4)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(dx.square().sum(), w)


@pytest.mark.parametrize("target", [-1, 24])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_target_out_of_range_gives_no_finite_gradient(device, target, reduction):
    x, w = (torch.randn(rows, 16, device=device, requires_grad=True) for rows in (3, 24))
    targets = torch.tensor([1, -100, target], device=device)
    fused = rp.linear_cross_entropy(x, w, targets, reduction=reduction)
    for loss in (fused, rp.cross_entropy(x @ w.T, targets, reduction=reduction)):
        dx, dw = torch.autograd.grad(loss.sum(), (x, w))
        assert dx[:2].isfinite().all() and dx[2].isnan().all() and dw.isnan().all()
