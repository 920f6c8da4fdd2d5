"""The mathematics of `rank` without a GAN, and of `find`."""

import pytest
import torch
import torch.nn.functional as F

from anigen.data.loading.rankings import Ranking
from anigen.metrics import oddness, pixels
from anigen.metrics.likeness import likeness
from anigen.metrics.outliers import Mahalanobis, TrimmedMahalanobis


def test_outliers_of_one_kind_do_not_excuse_each_other():
    points, own = torch.randn(1000, 2), torch.arange(1000)
    points[:50] = torch.tensor([0, 20.0])
    assert Mahalanobis(points)(points, own)[0] < 5 and TrimmedMahalanobis(points)(points, own)[0] > 19


def test_fewer_references_than_dimensions_score_as_strangers_do():
    points, strangers = torch.randn(2, 40, 300)
    distance = TrimmedMahalanobis(points)
    inside, outside = distance(points, torch.arange(40)), distance(strangers, torch.full((40,), -1))
    assert inside.median().item() == pytest.approx(outside.median().item(), rel=0.1)


def test_either_ranking_can_put_a_sample_first_whatever_its_order_and_scale():
    samples = [3, 5, 8, 9, 11, 12, 20]
    first = Ranking.of(samples, [0, 9, 0.1, 0.2, 0.3, 0.4, 0.5], {})
    second = Ranking.of(samples, [103, 100, 101, 102, 130, 104, 105], {"model": "hash"})
    both = oddness.joined(first, second)
    assert set(both.samples[:2]) == {5, 11} and both.method == {"model": "hash", "score": "joined"}


def test_pixel_statistics_of_stripes_and_of_a_flat_colour():
    stripes = torch.zeros(1, 3, 8, 100, dtype=torch.uint8)
    stripes[..., ::2] = 100
    brightness = (pixels.sharpness(stripes).exp() - 0.1).view(4, 6, 3)[..., 0]  # by scale; then down and across
    assert brightness[0].tolist() == pytest.approx([0] * 3 + [100] * 3, abs=0.5) and brightness[1:].max() < 1e-3
    red = pixels.colours(torch.tensor([255, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1).expand(1, 3, 8, 8))[0]
    assert red[5 * 36] == pytest.approx(1) and red.sum() == pytest.approx(1)


def crowd(kinds=8, each=40):
    """Unit vectors (kinds, each, 64), whose poses vary more than their kinds do."""
    poses = torch.randn(kinds, each, 3) @ torch.randn(3, 64)
    return F.normalize(torch.randn(kinds, 1, 64) + poses + 0.8 * torch.randn(kinds, each, 64), dim=2)


def test_five_examples_find_their_kind_where_plain_similarity_does_not(caplog):
    samples = crowd().flatten(0, 1)
    scores = likeness(samples, samples[:5], samples[-1:])
    assert set(scores.topk(40).indices.tolist()) == set(range(40)) and 35 <= (scores > 0.6).sum() <= 40
    assert scores[:5].min() > scores[5:].max() and scores.argmin() == len(samples) - 1
    assert ((samples @ samples[:5].mean(0)).topk(40).indices < 40).sum() < 32 and not caplog.text


def test_an_unwanted_example_pushes_its_kind_down():
    wanted, twins, *others = crowd()
    twins = F.normalize(twins + 1.2 * wanted.mean(0))
    samples = torch.cat([twins[10:], wanted[5:], *others])
    before, after = (likeness(samples, wanted[:5], twins[:count]) for count in (0, 10))
    assert after[:30].mean() < before[:30].mean() - 0.1 and after[30:65].mean() > 0.8


def test_examples_that_have_nothing_in_common_are_said_to_be_unsure(caplog):
    kinds = crowd()
    assert likeness(kinds[:, 1:].flatten(0, 1), kinds[:, 0], kinds[0, :0]).isfinite().all()
    assert "matches are unsure" in caplog.text
