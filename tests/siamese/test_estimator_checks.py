from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import SiameseAETransformer, SiameseTransformer, SiameseVATTransformer


@parametrize_with_checks(
    [
        SiameseTransformer(max_epochs=3),
        SiameseAETransformer(max_epochs=3),
        SiameseVATTransformer(max_epochs=3),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
