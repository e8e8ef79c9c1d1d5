import json

import pytest

from ridgepoint.errors import UserError

SIZES = {"batch": 8, "sequence": 512, "heads": 16, "head_size": 64}


def config(shapes):
    return json.dumps(
        {"device": "cpu", "experiments": {"name": "a", "operation": "gemm", "shapes": shapes}}
    )


def problems(run):
    return {
        name: (str(check.cases[0]), check.cases[0].options["layout"], calls)
        for jobs in run.experiments
        for check in jobs.checks
        for name, calls in jobs.case_names[check.key].items()
    }


def test_a_transformer_has_fifteen_gemms_of_which_equal_ones_are_one_job(plan):
    run = plan(config({"transformer": SIZES}))
    found = problems(run)
    assert len(found) == 15 and sum(len(jobs.checks) for jobs in run.experiments) == 12
    passes = ("forward", "weight gradient", "input gradient")
    assert [found[f"intermediate {name}"] for name in passes] == [
        ("4096x4096x1024x1", "nt", 1),
        ("4096x1024x4096x1", "tn", 1),
        ("4096x1024x4096x1", "nn", 1),
    ]
    assert [found[f"attention context {name}"] for name in passes] == [
        ("512x64x512x128", "nn", 1),
        ("512x64x512x128", "tn", 1),
        ("512x512x64x128", "nt", 1),
    ]
    assert found["qkv weight gradient"] == ("1024x1024x4096x1", "tn", 4)
    assert plan(json.dumps(run.config)).checks.keys() == run.checks.keys()


def test_a_fused_qkv_leaves_the_layer_its_fourth_projection(plan):
    found = problems(plan(config({"transformer": SIZES | {"fused_qkv": True}})))
    assert found["qkv forward"] == ("4096x3072x1024x1", "nt", 1)
    assert found["attention output forward"] == ("4096x1024x1024x1", "nt", 1)


def test_a_batch_of_one_may_be_left_out(plan, write):
    shapes = ["1x8x8", "2x8x8x3", {"M": 3, "N": 8, "K": 8}, write("a.csv", "M,N,K\n4,8,8")]
    (jobs,) = plan(config(shapes)).experiments
    assert [str(c.cases[0]) for c in jobs.checks] == ["1x8x8x1", "2x8x8x3", "3x8x8x1", "4x8x8x1"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"transformr": SIZES}, "Did you mean 'transformer'"),
        ({"transformer": SIZES | {"head": 1}}, "transformer.head: unknown key"),
        ({"transformer": SIZES | {"heads": 0}}, "heads: found 0"),
        ({"transformer": {"batch": 1}}, "also gives sequence, heads, head_size"),
        ({"transformer": SIZES | {"batch": 2**30}}, "qkv forward would have a size"),
        ({"transformer": SIZES, "M": 1}, "stands alone"),
        ([{"transformer": SIZES}] * 2, "takes one preset"),
    ],
)
def test_a_mistake_in_a_preset_is_named(plan, shapes, message):
    with pytest.raises(UserError, match=f"config.yaml:1: .*{message}"):
        plan(config(shapes))
