import copy
import io
import runpy

import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.files import project_root
from support.lab import experiment

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")
nn = torch.nn


def mlp(device, width=40):
    layers = nn.Linear(width, 32), nn.GELU(), nn.Linear(32, 16)
    return nn.Sequential(*layers).to(device, torch.bfloat16)


def converted(device, to):
    model = rp.convert(mlp(device), to, **({"rank": 8} if to == "lora" else {}))
    for name, parameter in model.named_parameters():
        if name.endswith("lora_b"):
            nn.init.normal_(parameter, std=0.1)
    return model


def tokens(device, *shape):
    return torch.randn(*shape, 40, device=device, dtype=torch.bfloat16)


def test_an_fp8_layer_is_close_to_the_layer_that_it_replaces_at_any_width(device):
    original = mlp(device, 37)
    model = rp.convert(copy.deepcopy(original))
    for x in (tokens(device, 2, 3)[..., :37], tokens(device)[:37], tokens(device, 0)[:, :37]):
        found, wanted = model(x), original(x)
        assert found.shape == wanted.shape and (found - wanted).norm() <= 0.06 * wanted.norm()


def test_a_lora_layer_starts_as_the_layer_that_it_replaces_and_trains_only_its_adapter(device):
    original, x = mlp(device), tokens(device, 3)
    model = rp.convert(copy.deepcopy(original), "lora", rank=8)
    torch.testing.assert_close(model(x), original(x), atol=0.01, rtol=0.02)
    model(x).square().sum().backward()
    trained = {name for name, each in model.named_parameters() if each.grad is not None}
    assert (
        trained == {"0.lora_a", "0.lora_b", "2.lora_a", "2.lora_b"} and model[0].lora_b.grad.any()
    )


@pytest.mark.parametrize("to", ["fp8", "lora"])
def test_a_model_survives_saving_copying_and_moving(device, to):
    model, x = converted(device, to), tokens(device, 3)
    wanted = model(x)
    torch.save(model.state_dict(), file := io.BytesIO())
    (loaded := converted(device, to)).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    moved = copy.deepcopy(model).to("cpu").float().to(device, torch.bfloat16)
    empty = copy.deepcopy(model).to("meta").to_empty(device=device)
    empty.load_state_dict(model.state_dict())
    del model
    assert all(torch.equal(each(x), wanted) for each in (loaded, moved, empty))


@pytest.mark.parametrize("to", ["fp8", "lora"])
def test_a_model_is_made_and_called_in_inference_mode(device, to):
    x = tokens(device, 3)
    torch.manual_seed(1)
    wanted = converted(device, to)(x)
    with torch.inference_mode():
        torch.manual_seed(1)
        assert torch.equal(converted(device, to)(x.clone()), wanted)


def test_wider_weights_are_not_loaded_into_an_fp8_layer(device):
    with pytest.raises(
        RuntimeError, match=r"2\.weight is torch\.bfloat16\. Load such weights first"
    ):
        converted(device, "fp8").load_state_dict(mlp(device).state_dict(), strict=False)


class WithLoss(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Parameter(torch.randn(21, 16, dtype=torch.bfloat16))

    def forward(self, x, targets):
        hidden = self.body(x)
        projected = rp.linear_cross_entropy(hidden, self.head, targets)
        return projected + rp.cross_entropy(hidden.float(), targets)


@pytest.mark.parametrize("to", ["fp8", "lora"])
@pytest.mark.slow
def test_compiling_and_exporting_change_nothing(device, to):
    model, trains = WithLoss(converted(device, to)).to(device), to == "lora"
    batches = [(tokens(device, rows), torch.arange(rows, device=device)) for rows in (3, 5)]
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    rows = {0: torch.export.Dim("rows")}
    with torch.set_grad_enabled(trains):
        exported = torch.export.export(model, batches[0], dynamic_shapes=(rows, rows)).module()
        for batch in batches:
            torch.testing.assert_close(compiled(*batch), model(*batch))
            torch.testing.assert_close(exported(*batch), model(*batch))
    if trains:
        wanted = [model.head, model.body[0].lora_a]
        gradients = (torch.autograd.grad(f(*batch), wanted) for f in (compiled, model))
        for found, eager in zip(*gradients, strict=True):
            if backend == "inductor":  # Its fused sums of bf16 round less often.
                assert (found - eager).float().norm() < 2**-7 * eager.float().norm()
            else:
                torch.testing.assert_close(found, eager)


@pytest.mark.gpu
@pytest.mark.parametrize("to", ["fp8", "lora"])
def test_a_model_is_captured_in_a_graph(own_cache, to):
    model = WithLoss(converted("cuda", to)).cuda().requires_grad_(False)
    x, targets = tokens("cuda", 3), torch.arange(3, device="cuda")
    model(x, targets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = model(x, targets)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(found, model(x, targets))


def test_convert_takes_what_is_named_and_leaves_what_it_cannot_replace():
    def model():
        shared = nn.Linear(8, 8)
        block = nn.ModuleDict({"q_proj": shared, "k_proj": shared, "proj": nn.Linear(8, 8)})
        parts = {"block": block, "attention": nn.MultiheadAttention(8, 2), "head": nn.Linear(8, 8)}
        return nn.ModuleDict(parts).to("meta").eval()

    def replaced(**keywords):
        modules = rp.convert(model(), **keywords).named_modules(remove_duplicate=False)
        return {name for name, each in modules if isinstance(each, rp.Fp8Linear)}

    assert replaced(skip="head") == {"block.q_proj", "block.k_proj", "block.proj"}
    assert replaced(only=["proj", "head"]) == {"block.proj", "head"}
    assert replaced(only="block", skip="?_proj") == {"block.proj"}
    block = rp.convert(model(), "lora").block
    assert block.q_proj is block.k_proj and not block.proj.training
    with pytest.raises(ValueError, match="skip: 'lm_head' matches none"):
        rp.convert(model(), skip="lm_head")


@pytest.mark.slow
def test_models_that_we_did_not_write(device):
    pytest.importorskip("transformers")
    example = runpy.run_path(str(project_root() / "examples" / "transformers_models.py"))
    apart = example["llama"](small=device == "cpu")
    assert apart["layer"] < 2**-8
    assert apart["our FP8"] < 0.6 * apart["bf16"]
    ours, theirs = example["gpt2"](small=device == "cpu")
    assert len(ours) == 50 and ours[-1] < 0.9 * ours[0] and ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.slow
def test_the_pipeline_checks_the_loss_with_its_projection(lab, own_cache):
    planned = experiment((200, 64, 301), load_operation("linear_cross_entropy"), peers=["pytorch"])
    found = {row["variant"]: (row["status"], row["flags"]) for row in lab.rows_of(planned)}
    assert found == dict.fromkeys(("whole", "chunked", "pytorch"), ("ok", "weak_check"))
