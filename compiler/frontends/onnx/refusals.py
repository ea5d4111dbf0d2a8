"""The standard ops that are left out on purpose, and why."""

DATA_DEPENDENT = (
    "the shape of its result depends on the data; keep a fixed shape and mask with Where"
)
RANDOM = "its result is random; pass the random numbers in as an input"

REFUSALS = {
    **dict.fromkeys(["Unique", "NonMaxSuppression", "ImageDecoder"], DATA_DEPENDENT),
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "Multinomial"], RANDOM),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike", "Bernoulli"], RANDOM),
}
