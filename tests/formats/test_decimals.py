import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastcbow.formats import decimals
from fastcbow.formats.rows import MAX_FLOAT_LENGTH


def parse_fields(fields):
    """Return the kernel's values, and the indices that it left to Python."""
    numbers = np.zeros((len(fields), 1), np.float32)
    return numbers.ravel(), decimals.parse_lines([f"word {field}" for field in fields], numbers)


def test_any_float32_round_trips_through_text():
    values = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32).view(np.float32)
    powers = np.float32([*10.0 ** np.arange(-45, 39), *2.0 ** np.arange(-149, 128)])
    edges = [powers, np.nextafter(powers, 0), -np.nextafter(powers, np.inf), [0, -0.0, np.finfo("f").max]]
    values = np.concatenate([values[np.isfinite(values)], *edges], dtype=np.float32)
    fields = b"".join(decimals.format_floats(values[:, None], " ")).decode().split()
    assert max(map(len, fields)) < MAX_FLOAT_LENGTH
    assert np.float32(list(map(float, fields))).tobytes() == values.tobytes()
    numbers, unparsed = parse_fields(fields)
    assert numbers.tobytes() == values.tobytes() and not unparsed


def test_short_numbers_stay_short():
    (line,) = decimals.format_floats(np.float32([[0.1, -12, 0.00025, 1e-5, 1.5e20, 0, 1234.5]]), " ")
    assert bytes(line) == b"0.1 -12.0 0.00025 1e-05 1.5e+20 0.0 1234.5\n"


def test_numbers_halfway_between_two_floats_are_left_to_python():
    low = np.random.default_rng(0).normal(size=100).astype(np.float32)
    halfway = (low.astype(float) + np.nextafter(low, np.inf)) / 2
    assert parse_fields([f"{value:.25f}" for value in halfway])[1] == list(range(100))


@given(
    st.lists(
        st.from_regex(r"-?[0-9]{0,25}\.?[0-9]{0,25}([eE][-+]?[0-9]{0,3})?", fullmatch=True)
        | st.text("-+.e01x")
    )
)
def test_the_kernel_parses_like_python(fields):
    numbers, unparsed = parse_fields(fields)
    with np.errstate(over="ignore"):
        for index in set(range(len(fields))) - set(unparsed):
            assert numbers[index].tobytes() == np.float32(float(fields[index])).tobytes()
