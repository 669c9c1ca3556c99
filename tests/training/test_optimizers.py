import torch

from skdimred._training.optimizers import SOAP, AdamW


def minimize(optimizer_class, weight, compute_loss, n_steps):
    weight = weight.clone().requires_grad_()
    optimizer = optimizer_class([weight], lr=0.1, betas=(0.8, 0.95), weight_decay=0.01)
    for step in range(n_steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / n_steps)
        optimizer.zero_grad()
        compute_loss(weight).backward()
        optimizer.step()
    return weight.detach()


def test_vectors_are_updated_as_by_adamw():
    start = torch.arange(5.0)
    results = [
        minimize(cls, start, lambda w: w.cos().sum(), 15) for cls in (SOAP, torch.optim.AdamW)
    ]
    torch.testing.assert_close(*results)


def test_ill_conditioned_quadratic_converges_faster_than_with_adamw():
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    mixing = rotation * torch.logspace(0, -1.5, 8)
    expected = 0.1 * torch.randn(4, 8, 8, generator=generator)

    def compute_loss(weight):
        return ((weight - expected) @ mixing).square().sum()

    soap_error, adamw_error = (
        (minimize(cls, 0 * expected, compute_loss, 150) - expected).norm()
        for cls in (SOAP, torch.optim.AdamW)
    )
    assert soap_error < adamw_error / 5


def test_adamw_matches_torch():
    start = torch.linspace(-1, 2, 6).view(2, 3)
    actual, expected = (
        minimize(cls, start, lambda w: w.cos().sum(), 15) for cls in (AdamW, torch.optim.AdamW)
    )
    torch.testing.assert_close(actual, expected)
