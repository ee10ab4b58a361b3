import pytest


@pytest.fixture(
    params=[pytest.param("cpu:0", marks=pytest.mark.framework), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    """Each test runs on both. The drivers take any name but "cpu" for another device, so "cpu:0" runs that code."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    return request.param
