"""What graphs, streams and PyTorch's allocator ask of the layers."""

import gc

import pytest

from ridgepoint import calls

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")
pytestmark = pytest.mark.gpu
BF16 = {"device": "cuda", "dtype": torch.bfloat16}


@pytest.fixture(autouse=True)
def without_gradients(own_cache):
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def linear(n, k):
    return torch.nn.Linear(k, n, False, **BF16)


def mlp(k):
    parts = linear(2816, k), linear(2816, k), linear(k, 2816)
    return rp.Fp8Mlp.from_layers(torch.rand(k, **BF16) + 1, *parts, has_residual=False)


# Few rows of many columns are split along K, through scratch and counters.
LAYERS = {
    "fp8": lambda: (rp.Fp8Linear.from_linear(linear(256, 65536)), 65536),
    "w4": lambda: (rp.W4Linear.from_linear(linear(256, 65536)), 65536),
    "mlp": lambda: (mlp(1024), 1024),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def captured(work):
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    return graph, result


@each_layer
def test_two_graphs_may_run_at_once(make):
    def side():
        layer, k = make()
        x = torch.randn(16, k, **BF16)
        graph, results = captured(lambda: [layer(x) for _ in range(20)])
        return graph, torch.cuda.Stream(), results, layer(x), layer, x

    sides = side(), side()
    for _ in range(20):
        torch.cuda.synchronize()
        for graph, stream, *_ in sides:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        assert all(torch.equal(y, wanted) for _, _, ys, wanted, *_ in sides for y in ys)


@each_layer
def test_a_write_just_before_a_call_or_a_replay_is_seen(make):
    (layer, k), (first, _), (second, _) = make(), make(), make()
    x = torch.randn(16, k, **BF16)
    wanted = [first(x), second(x)] * 10

    def alternate():
        results = []
        for source in [first, second] * 10:
            for ours, theirs in zip(layer.buffers(), source.buffers(), strict=True):
                torch.add(theirs.view(torch.uint8), 0, out=ours.data.view(torch.uint8))
            results.append(layer(x))
        return results

    graph, replayed = captured(alternate)
    graph.replay()
    assert all(map(torch.equal, [*replayed, *alternate()], wanted * 2))
    graph, y = captured(lambda: layer(x))
    layer.load_state_dict(first.state_dict())
    layer(torch.randn(300, k, **BF16))
    graph.replay()
    assert torch.equal(y, wanted[0])


@each_layer
def test_graph_trees_take_the_layers(make):
    (layer, k), (other, _) = make(), make()
    torch.compiler.reset()
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for step in range(5):
        if step == 4:
            layer.load_state_dict(other.state_dict())
        x = torch.randn(16, k, **BF16)
        torch.compiler.cudagraph_mark_step_begin()
        assert torch.equal(compiled(x), (other if step == 4 else layer)(x))


def test_all_memory_is_pytorchs_and_goes_with_the_model():
    x, layers = torch.ones(8192, 1024, **BF16), [mlp(1024), rp.convert(linear(4096, 1024), "w4")]
    context = rp.contexts.context_of(x)
    before, outside = torch.cuda.memory_allocated(), set(context._memory)
    for m in (1, 16, 100, 3000, 8192):
        for layer in layers:
            layer(x[:m])
    assert torch.cuda.memory_allocated() == before and set(context._memory) == outside


def test_a_destroyed_graph_gives_its_counters_back():
    layer, k = LAYERS["w4"]()
    x = torch.randn(16, k, **BF16)
    layer(x)
    outside = set((context := rp.contexts.context_of(x))._memory)
    for _ in range(200):
        graph, _ = captured(lambda: layer(x))
        graph.replay()
    assert any(owner.counters[1:] for owner in context.calls.memory._owners.values())
    assert set(context._memory) == outside


@pytest.mark.parametrize("of_cupy", [False, True])
def test_a_graph_that_cupy_captures_keeps_its_scratch(of_cupy):
    cupy, context = pytest.importorskip("cupy"), calls.open_context()
    x, w = (torch.randint(-1, 2, (rows, 65536), device="cuda").half() for rows in (8, 256))
    y, wanted, stream = (
        x.new_empty(8, 256),
        (x.float() @ w.float().T).half(),
        cupy.cuda.Stream(non_blocking=True),
    )
    arrays = [cupy.asarray(each) if of_cupy else each for each in (x, w, y)]
    arrays[1] = calls.Packed(arrays[1])
    torch.cuda.synchronize()
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        nbytes = calls.prepare(calls.gemm, context, *arrays).workspace_bytes
        stream.begin_capture()
        calls.gemm(context, *arrays)
        graph = stream.end_capture()
        gc.collect()
        other = (
            cupy.ones(nbytes + 256, "uint8")
            if of_cupy
            else torch.ones(nbytes + 256, dtype=torch.uint8, device="cuda")
        )
        graph.launch(stream)
        stream.synchronize()
        assert nbytes and (other == 1).all() and torch.equal(y, wanted)
