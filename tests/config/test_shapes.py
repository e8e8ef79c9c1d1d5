"""Tables of shapes, as spreadsheets save them."""

import json

import pytest

from ridgepoint.config.shape_form import ShapeForm
from ridgepoint.config.shapes import read_shapes
from ridgepoint.errors import UserError

EXPECTED = [{"M": [16], "N": [14336], "K": [4096]}, {"M": [1], "N": [512], "K": [128]}]


def read_shape(entry, dimensions, say=print):
    return [shapes.axes for shapes in read_shapes(entry, ShapeForm(list(dimensions)), say)]


@pytest.mark.parametrize(
    "saved",
    [
        "M,N,K\n16,14336,4096\n1,512,128",
        "\ufeffLlama layers;;;\r\n;;;\r\nlayer;m;n;k\r\nup;16;14336;4096\r\n;;;\r\nb;1;512;128\r\n"
        "Total;17;14848;4224",
        'sep=,\n"K", "N" ,M,\n"4,096","14,336",16.0,\n\n# small\n128,512,1,\n',
        "Größen\nM;N;K\n16,00;14 336;4'096\nM;N;K\n1;512;1,28E+02\n".encode("cp1252"),
        "M\tN\tK\r16\t14336\t4096\r1\t512\t128\r".encode("utf-16"),
    ],
)
def test_these_are_the_same_shapes(write, saved):
    assert read_shape(write("my shapes.CSV", saved), "MNK") == EXPECTED


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("M;N;K\n\n16;14.336;4096", r":3: N: 14.336 could be a fraction"),
        ("M,N,K\n16,14,336,4096", r":2: has more cells than the header"),
        ("M,N,K,\n16,14,336,4096", r":2: has more cells than the header"),
        ("M,N,K\n16,,4096", r":2: N: is empty"),
        ("M,N,K\n16,1.5,4096", r":2: N: found '1.5'"),
        ("M;N;K\n16;1,43E+04;4096", r":2: N: 1,43E.04 may have been rounded"),
        ("M,N,K\n0,1,4096", r":2: M: found '0'"),
        ("M,N,K,m\n1,2,3,4", r":1: two columns are named M"),
        ('M,N,K,note\n16,64,64,"7B model\n32,64,64,x\n', r":2: a quote that opens here"),
        ('M,N,K,note\n1,1,1,\n16,64,64,"a\n32,64,64,"b\n', r":3: a quote that opens here"),
        ("M,N,K,note\n16,14,336,4096", r":2: has the number 4096 under 'note'"),
        (
            "M,N,K,x\n1,2,3,up\n16,14,336,4096\n4,5,6,\n7,8,9,a",
            r":3: has the number 4096 under 'x'",
        ),
        ("M,N,K,count\n16,4,096,64", r":2: K: 096 looks like the end of a number"),
        ("M (thousands),N,K\n1,2,3", r":1: the column 'M .thousands.' may not count elements"),
        ("a,M,N,K\nq,1,8,8\ntotal loss,2,4,4\nv,3,8,8", r":3: could be a shape or a total"),
        ("a,M,N,K\nq,1,8,8\nk,2,8,8\nSumme,3,16,16", r":4: could be a shape or a total"),
        ("M,N,K\n" + "1,2,3\n" * 100_000, r":2002: is past the limit of 2,000 shapes"),
        ("M,N,K\n", r":1: no shape follows"),
        ("M,N\n1,2", r": no row names all the columns M, N, K"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_its_line(write, saved, message):
    with pytest.raises(UserError, match=rf"shapes\.csv{message}"):
        read_shape(write("shapes.csv", saved), "MNK")


def test_the_stored_config_does_not_need_the_table(plan, write):
    write("shapes.csv", "M,N,K\n16,14336,4096\n1,512,128")
    run = plan("{device: cpu, experiments: {name: a, operation: gemm_fp8, shapes: shapes.csv}}")
    assert run.config["experiments"][0]["shapes"] == EXPECTED


@pytest.mark.parametrize(
    ("saved", "rows", "left_out"),
    [
        ("M,N,K,how\n16,8,8,sum\n32,8,8,mean\n48,8,8,sum", [16, 32, 48], "column 'how'"),
        ("layer,M,N,K\nq,16,8,8\nsum,32,8,8\nv,48,8,8", [16, 32, 48], "column 'layer'"),
        (
            "layer,M,N,K\n#1 q,16,8,8\n# k,24,8,8\nv,32,8,8",
            [16, 32],
            "column 'layer', line 3 (a comment)",
        ),
        ("#,M,N,K\n1,16,8,8\n2,32,8,8", [16, 32], "column '#'"),
        ("# M,N,K\n16,8,8\n#32,8,8", [16], "line 3 (a comment)"),
        ("M (tokens),N,K\n16,8,8\n16,8,8", [16, 16], "line 3 (the same as line 2)"),
        (
            "a,M,N,K\nq,16,8,8\nk,32,8,8\nTotal (2 layers),48,16,16",
            [16, 32],
            "column 'a', line 4 (a total)",
        ),
        (
            "Sizes\nM,N,K,M (padded)\n9,8,8,16\nSum,,",
            [9],
            "column 'M (padded)', line 1 (above the header), line 4 (a total)",
        ),
        ("M,N,K,memory\n16,64,64,total", [16], "column 'memory'"),
        ("M,N,K,memory\n8,8,8,free\n16,64,64,total\n9,9,9,used", [8, 16, 9], "column 'memory'"),
        ("M,N,K,note\n16,8,8,、注意：行列の表".encode("shift_jis"), [16], "column 'note'"),
        ("M,N,K,count\n16,64,128,5", [16], "column 'count'"),
        ('M,N,K,note\n16,8,8,"two\nlines"\n32,8,8,', [16, 32], "column 'note'"),
        ("M,N,K\n1,2,4\n2,4,8\n3,6,12", [1, 2, 3], ""),
    ],
)
def test_each_row_is_a_shape_or_is_named(write, saved, rows, left_out):
    notes = []
    assert [axes["M"][0] for axes in read_shape(write("s.csv", saved), "MNK", notes.append)] == rows
    assert notes == ([f"s.csv: left out {left_out}."] if left_out else [])


@pytest.mark.parametrize("batch", ["batch_size", "B", "Batch Size"])
def test_columns_give_the_batch_and_each_rows_options(plan, write, capsys, batch):
    write("s.csv", f"{batch},M,N,K,dtype\n3,8,8,8,torch.bfloat16\n5,8,8,8,half\n7,8,8,8,")
    config = "{device: cpu, experiments: {name: a, operation: gemm, shapes: s.csv, options: {%s}}}"
    run = plan(config % "")
    assert capsys.readouterr().err == (
        f"s.csv: read the columns {batch!r} as batch, 'M' as M, 'N' as N, 'K' as K, "
        "'dtype' as the option dtype.\n"
    )
    cases = [check.cases[0] for check in run.checks.values() if not check.edge]
    assert [(c.shape["batch"], c.options["dtype"]) for c in cases] == [
        (3, "bf16"),
        (5, "fp16"),
        (7, "fp16"),
    ]
    assert [next(iter(e.case_names.values())) for e in run.experiments] == [
        {"dtype bf16": 0},
        {"dtype fp16": 0},
    ]
    assert plan(json.dumps(run.config)).checks.keys() == run.checks.keys()
    with pytest.raises(UserError, match=r"s\.csv:3: dtype: is fp16, but `options` says bf16"):
        plan(config % "dtype: bf16")
