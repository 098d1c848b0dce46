from symssm.families.population.likelihood import PopulationLikelihood


class PopulationEstimator(PopulationLikelihood):
    pass
