"""Tables of shapes, as spreadsheets save them."""

import pytest

from ridgepoint.config.shapes import read_shape
from ridgepoint.errors import UserError

EXPECTED = [{"M": [16], "N": [14336], "K": [4096]}, {"M": [1], "N": [512], "K": [128]}]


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
        ("M,N,K\n", r":1: no shape follows"),
        ("M,N\n1,2", r": no row names all the columns M, N, K"),
    ],
)
def test_a_mistake_names_its_line(write, saved, message):
    with pytest.raises(UserError, match=rf"shapes\.csv{message}"):
        read_shape(write("shapes.csv", saved), "MNK")


def test_the_stored_config_does_not_need_the_table(plan, write):
    write("shapes.csv", "M,N,K\n16,14336,4096\n1,512,128")
    run = plan("{device: cpu, experiments: {name: a, operation: gemm_fp8, shapes: shapes.csv}}")
    assert run.config["experiments"][0]["shapes"] == EXPECTED
