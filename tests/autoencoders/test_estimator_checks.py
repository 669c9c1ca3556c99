from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import DenoisingAutoencoder, VariationalAutoencoder

SMALL = {"max_epochs": 1, "hidden_layer_sizes": (8,)}


@parametrize_with_checks([DenoisingAutoencoder(**SMALL), VariationalAutoencoder(**SMALL)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
