"""Every column type of pandas, polars and pyarrow works, or is refused by name."""

import datetime as dt
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gmm_em import EMGaussianMixture

N = 60
NUMBERS = [None, *(1 + np.arange(N - 1) % 7).tolist()]


def cells(make):
    return [None if n is None else make(n) for n in NUMBERS]


FLAGS, WORDS, BYTES = cells(lambda n: n > 3), cells("abcdefgh".__getitem__), cells(bytes)
DAYS, TIMES = cells(lambda n: dt.date(2020, 1, n)), cells(dt.time)
STAMPS, SPANS = cells(lambda n: dt.datetime(2020, 1, n)), cells(dt.timedelta)
DECIMALS, FLOATS = cells(lambda n: Decimal(n) / 4), cells(float)
LISTS, RECORDS = cells(lambda n: [n]), cells(lambda n: {"a": n})
BITS, UNITS = (8, 16, 32, 64), ("ms", "us", "ns")

ARROW = [
    *((NUMBERS, getattr(pa, f"{sign}int{bits}")()) for sign in ("", "u") for bits in BITS),
    *((FLOATS, kind()) for kind in (pa.float16, pa.float32, pa.float64)),
    *((DECIMALS, getattr(pa, f"decimal{bits}")(6, 2)) for bits in (32, 64, 128, 256)),
    *((WORDS, kind()) for kind in (pa.string, pa.large_string, pa.string_view)),
    *(
        (STAMPS, pa.timestamp(unit, zone))
        for unit in ("s", *UNITS)
        for zone in (None, "Asia/Tokyo")
    ),
    *((SPANS, pa.duration(unit)) for unit in ("s", *UNITS)),
    *((WORDS, pa.dictionary(pa.int8(), pa.string(), is_ordered)) for is_ordered in (False, True)),
    (WORDS, pa.dictionary(pa.uint32(), pa.large_string())),
    (NUMBERS, pa.dictionary(pa.int32(), pa.int64())),
    (FLAGS, pa.bool_()),
    (DAYS, pa.date32()),
    (DAYS, pa.date64()),
]
ARROW_REFUSED = [
    *((BYTES, kind()) for kind in (pa.binary, pa.large_binary, pa.binary_view)),
    *((LISTS, kind(pa.int64())) for kind in (pa.list_, pa.large_list, pa.list_view)),
    (LISTS, pa.list_(pa.int64(), 1)),
    (RECORDS, pa.struct({"a": pa.int64()})),
    (cells(lambda n: [("a", n)]), pa.map_(pa.string(), pa.int64())),
    (cells(lambda n: (n, 0, 0)), pa.month_day_nano_interval()),
    (cells(lambda n: bytes([n] * 16)), pa.uuid()),
    (TIMES, pa.time32("s")),
    (TIMES, pa.time64("us")),
    ([None] * N, pa.null()),
]
POLARS = [
    *((NUMBERS, getattr(pl, f"{sign}Int{bits}")) for sign in ("", "U") for bits in (*BITS, 128)),
    *((FLOATS, kind) for kind in (pl.Float16, pl.Float32, pl.Float64)),
    *((WORDS, kind) for kind in (pl.String, pl.Categorical, pl.Enum(list("hgfedcba")))),
    *((STAMPS, pl.Datetime(unit, zone)) for unit in UNITS for zone in (None, "Asia/Tokyo")),
    *((SPANS, pl.Duration(unit)) for unit in UNITS),
    (DECIMALS, pl.Decimal(6, 2)),
    (FLAGS, pl.Boolean),
    (DAYS, pl.Date),
]
POLARS_REFUSED = [
    (BYTES, pl.Binary),
    (LISTS, pl.List(pl.Int64)),
    (LISTS, pl.Array(pl.Int64, 1)),
    (RECORDS, pl.Struct({"a": pl.Int64})),
    (RECORDS, pl.Object),
    (TIMES, pl.Time),
    ([None] * N, pl.Null),
]
PANDAS = [
    *((NUMBERS, f"{sign}Int{bits}") for sign in ("", "U") for bits in BITS),
    *(([1, *NUMBERS[1:]], kind) for kind in ("int8", "uint64", "bool")),
    *((FLOATS, kind) for kind in ("float16", "float32", "float64", "Float32", "Float64")),
    *((WORDS, kind) for kind in ("str", "string[python]", "string[pyarrow]", "category")),
    *((values, object) for values in (WORDS, NUMBERS, FLAGS, DECIMALS, DAYS)),
    *((STAMPS, f"datetime64[{unit}{zone}]") for unit in ("s", "ns") for zone in ("", ", UTC")),
    (SPANS, "timedelta64[s]"),
    (FLAGS, "boolean"),
    (NUMBERS, "category"),
    (STAMPS, "category"),
    (FLOATS, "Sparse[float64]"),
]
PANDAS_REFUSED = [
    (cells(complex), "complex128"),
    (cells(lambda n: pd.Interval(n, n + 1.0)), "interval"),
    (cells(lambda n: pd.Period(f"2020-0{n}")), "period[M]"),
    *((values, object) for values in (LISTS, TIMES, BYTES)),
]


def tables(in_arrow, in_polars, in_pandas):
    """The column under test is "it". A text column makes `sample` return a table."""
    others = {"x": np.random.default_rng(0).normal(size=N), "side": ["left", "right"] * (N // 2)}
    for values, kind in in_arrow:
        table = pa.table({"it": pa.array(values, kind), **others})
        yield pytest.param(table, id=f"pyarrow {kind}")
        yield pytest.param(table.to_pandas(types_mapper=pd.ArrowDtype), id=f"pandas arrow {kind}")
    for values, kind in in_polars:
        table = pl.DataFrame({"it": pl.Series(values, dtype=kind), **others})
        yield pytest.param(table, id=f"polars {kind}")
        if kind not in (pl.Int128, pl.UInt128, pl.Object):  # Arrow has no such types.
            yield pytest.param(pa.table(table), id=f"exported polars {kind}")
    for values, kind in in_pandas:
        table = pd.DataFrame({"it": pd.Series(values, dtype=kind), **others})
        yield pytest.param(table, id=f"pandas {kind} of {type(values[1]).__name__}")


def listed(table):
    column = table["it"]
    return column.to_pylist() if isinstance(table, pa.Table) else column.to_list()


@pytest.mark.parametrize("table", list(tables(ARROW, POLARS, PANDAS)))
def test_a_column_is_fitted_filled_and_sampled(table):
    model = EMGaussianMixture(2, random_state=0).fit(table)
    np.testing.assert_array_equal(model.predict(table), model.labels_)
    filled, drawn = model.impute(table), model.sample(20)[0]
    assert type(filled) is type(drawn) is type(table)
    assert listed(filled)[1:] == listed(table)[1:]
    assert not pd.isna([*listed(filled), *listed(drawn)]).any()
    assert nw.from_native(drawn).columns == ["it", "x", "side"]
    assert np.isfinite(model.score_samples(drawn)).all()
    like = model.sample(20, like=table)[0]
    assert type(like) is type(table)
    assert nw.from_native(like).schema == nw.from_native(table).schema
    assert set(listed(like)) <= {cell for cell in listed(table) if not pd.isna(cell)}


@pytest.mark.parametrize("table", list(tables(ARROW_REFUSED, POLARS_REFUSED, PANDAS_REFUSED)))
def test_a_column_is_refused_by_name(table):
    with pytest.raises((TypeError, ValueError), match="'it'"):
        EMGaussianMixture(2, random_state=0).fit(table)
