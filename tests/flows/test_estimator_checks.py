from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import FlowDensity, FlowLikelihood, FlowPosterior

FAST_PARAMETERS = {"max_epochs": 1, "n_couplings": 1, "width": 8}


def get_expected_failures(estimator):
    if isinstance(estimator, FlowDensity):
        return {"check_sample_weight_equivalence_on_dense_data": "training samples rows at random"}
    return {"check_estimators_nan_inf": "failed simulations are counted and dropped"}


@parametrize_with_checks(
    [cls(**FAST_PARAMETERS) for cls in (FlowDensity, FlowLikelihood, FlowPosterior)],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
