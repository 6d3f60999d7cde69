from scipy import special

from tests.oracle import complex_normal, sample, uniform

ANYWHERE = """
    erf erfc erfi erfcx ndtr log_ndtr expit log_expit exprel exp10 exp2 expm1 cbrt rgamma gamma gammaln digamma
    j0 j1 i0 i1 i0e i1e
"""
POSITIVE = "entr log1p loggamma exp1 expi y0 y1 k0 k1 k0e k1e"
PROBABILITIES = "erfinv erfcinv ndtri logit"
PAIRS = "beta betaln gammainc gammaincc xlogy xlog1py rel_entr kl_div huber pseudo_huber jv yv iv kv ive kve"
COMPLEX = "erf erfc erfcx ndtr log_ndtr"
X, Y = uniform(4, 0.4, 3), uniform((2, 1), 0.6, 2.5, seed=4)


def unary(names, x, label=""):
    return [sample(f"special.{name}{label}", getattr(special, name), x) for name in names.split()]


def binary(name):
    ufunc = getattr(special, name)
    return [
        sample(f"special.{name}", ufunc, X, Y),
        sample(f"special.{name} scalar left", lambda y: ufunc(2, y), Y),
        sample(f"special.{name} scalar right", lambda x: ufunc(x, 1.5), X),
    ]


SAMPLES = [
    *unary(ANYWHERE, [-1.6, -0.4, 0.3, 2.2]),
    *unary(POSITIVE, X),
    *unary(PROBABILITIES, uniform(4, 0.1, 0.9)),
    *unary(COMPLEX, complex_normal(3) / 2, " complex"),
    *unary("exprel rgamma j1 i1", [0, 1e-9, -1.0, -2.0], " at removable points"),
    *unary("erfcx", [7.9, 8.1, 49.0, 51.0], " in the tail"),
    *unary("i0e i1e", [-60.0, 1.0, 51.0], " in the tail"),
    *unary("k0e k1e", [1.0, 51.0], " in the tail"),
    sample("special.betaln in the tail", special.betaln, [101.0, 2.0], [0.5, 150.0]),
    *unary("log_ndtr", [-30.0, 0, 40.0], " in the tails"),
    *(s for name in PAIRS.split() for s in binary(name)),
    *(
        sample(f"special.{name} complex", getattr(special, name), X[:2], complex_normal(2))
        for name in ("jv", "iv", "ive", "kve", "xlogy")
    ),
    *(sample(f"special.{f.__name__} negative", lambda x, f=f: f(3, x), -X) for f in (special.jv, special.ive)),
    sample("special.huber negative", special.huber, X, -Y),
    sample("special.betainc", special.betainc, X, Y, uniform(4, 0.1, 0.9, seed=6)),
    sample("special.yn", lambda x: special.yn([[0], [2]], x), X),
    sample("special.xlogy.outer", special.xlogy.outer, X, Y),
]
