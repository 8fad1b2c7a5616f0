"""Trinity-RFT's recorded cases in jaxrl's terms. Each function gives outputs by their names there.

Inputs arrive time first, and outputs leave so.
"""

import numpy as np

from jaxrl import objectives as obj
from jaxrl.core import metrics
from jaxrl.objectives import maths, recipes
from tests.objectives.given import descent, episodes, prepared

ESTIMATORS = {"low_var_kl": "capped_k3"}
ENTRIES = {
    "old_logprob": "log_prob",
    "ref_logprob": "reference_log_prob",
    "teacher_logprob": "teacher_log_prob",
    "advantages": "advantage",
    "baseline": "greedy_return",
    **{name: name for name in ("group", "entropy", "expected_score")},
}


def batch_of(x, s):
    extras = {ours: x[theirs] for theirs, ours in ENTRIES.items() if theirs in x}
    reward = x.get("token_reward", x.get("reward", 0.0))
    batch = episodes(x["mask"], reward, gamma=s.get("gamma", 1), value=x.get("values", 0), **extras)
    if "expert" not in x:
        return batch
    expert = np.broadcast_to(x["expert"] > 0, batch["mask"].shape)
    return batch | {"expert": expert}


def aggregation(s, part=""):
    return {
        "token-mean": obj.sample_mean,
        "seq-mean-token-mean": obj.sequence_mean,
        "seq-mean-token-sum": obj.sequence_sum,
        "seq-mean-token-sum-norm": obj.sum_over(s.get("normalizer")),
    }[s.get(f"{part}loss_agg_mode", s.get("loss_agg_mode", "token-mean"))]


def standardised(s):
    parts = [obj.rank_penalty(s["rank_penalty"])] if s.get("rank_penalty") else []
    parts.append(obj.group_relative(scale=s.get("std_cal_level", "group"), epsilon=s["epsilon"]))
    if s.get("std_threshold") is not None:
        parts.append(obj.filter_spread(s["std_threshold"], ddof=1))
    return parts


def rec_advantage(s):
    scale = "group" if s["std_normalize"] else None
    return [obj.group_relative(scale=scale, ddof=0, epsilon=s["epsilon"], balance=bool(s["drop"]))]


def opmd_advantage(s):
    soft = s["opmd_baseline"] == "logavgexp"
    return recipes.opmd(temperature=s["tau"] if soft else None).transforms[:1]


ADVANTAGES = {
    "grpo": standardised,
    "reinforce": lambda s: [obj.episode_score()],
    "rloo": lambda s: [obj.leave_one_out()],
    "opmd": opmd_advantage,
    "asymre": lambda s: recipes.asymre(shift=s["baseline_shift"]).transforms,
    "rec": rec_advantage,
    "gae": lambda s: [obj.gae(s["lam"]), obj.normalize_advantages()],
    "reinforceplusplus": lambda s: recipes.reinforce_plus_plus(kl_weight=None).transforms,
    "remax": lambda s: recipes.remax(kl_weight=None).transforms,
    "on_policy_distill": lambda s: [obj.distillation(s["kl_coef"])],
    "jsd": lambda s: [obj.distillation(s["kl_coef"], s["lambda_coef"], s["temperature"])],
    "clipb": lambda s: [*standardised(s), obj.batch_entropy_mask(s["mu"])],
    "clipv": lambda s: [*standardised(s), obj.policy_entropy_mask(s["mu"], s["max_frac"])],
    "step_wise_grpo": lambda s: [
        obj.last_reward(),
        *standardised(s),
        *[obj.divide_by_length()] * s["enable_step_norm"],
    ],
    "gigpo": lambda s: [
        obj.group_in_group(
            s["omega"], scale="group" if s["fnorm"] == "std" else None, epsilon=s["epsilon"]
        )
    ],
}


def advantages(fn, x, s):
    batch = prepared(batch_of(x, s), *ADVANTAGES[fn](s))[1]
    shown = x["mask"] * batch.keep
    return {
        "advantages": batch["advantage"] * shown,
        "returns": batch.get("returns", batch["advantage"]) * shown,
        "keep": batch.keep,
        "mask": batch["mask"],
    }


def turn_advantages(fn, x, s):
    """There a row is a turn. Here a run is a column, and its turns are that column's steps."""
    runs, column = np.unique([x["group"], x["run"]], axis=1, return_inverse=True)
    where = x["step"], column.ravel()

    def laid_out(values):
        grid = np.zeros((x["step"].max() + 1, runs.shape[1]), np.asarray(values).dtype)
        grid[where] = values
        return grid

    exists = laid_out(True)
    is_last = exists & (exists.cumsum(0) == exists.sum(0))
    reward = laid_out(x["reward"])
    if fn == "gigpo":
        reward = laid_out(x["step_reward"]) if "step_reward" in x else reward * is_last
    labels = {"group": runs[0], "state_id": laid_out(x["state"])}
    batch = episodes(exists, reward, gamma=s.get("gamma", 1), **labels)
    batch = prepared(batch, *ADVANTAGES[fn](s))[1]
    keep = np.asarray(batch.keep)[where[1]]
    return {"advantages": np.asarray(batch["advantage"])[where] * keep * x["mask"], "keep": keep}


def ppo_loss(s):
    per = None if s["fallback_to_policy_gradient"] else "step"
    loss = obj.clipped_surrogate(*clips(s), dual_clip=s["clip_ratio_c"], per=per)
    skipping = s["enable_sequence_masking"]
    return obj.skip_stale_negatives(loss, s["delta_sequence_masking"]) if skipping else loss


def clips(s, prefix=""):
    return s[f"{prefix}clip_range_low"], s[f"{prefix}clip_range_high"]


def cispo_loss(s):
    region = [obj.trust_region(*clips(s, "mask_"))] if s["enable_mask_clip"] else []
    return obj.policy_gradient([obj.importance(*clips(s)), *region])


def rec_losses(s):
    bounds = s["epsilon_low"], s["epsilon_high"]
    factors = {
        "one-side": obj.trust_region(*bounds),
        "two-side": obj.trust_region(*bounds, "both"),
        "gspo-one-side": obj.trust_region(*bounds, per="sequence"),
        "ring": obj.trust_ring(*bounds, s["epsilon_low_prime"], s["epsilon_high_prime"]),
        "importance_sampling": obj.importance(),
        "gspo_importance_sampling": obj.importance(per="sequence"),
        "advantage": obj.exp_advantage(s["temp"]),
    }
    chosen = [factors[s[name]] for name in ("clip_mode", "weight") if s[name] != "none"]
    regulariser = obj.proximal_loss if s["regularizer"] == "k2" else obj.imitation_loss
    mean = obj.sequence_mean if s["clip_mode"] == "gspo-one-side" else obj.sample_mean
    terms = obj.policy_gradient(chosen), regulariser(s["regularizer_coef"])
    return [term.replace(aggregation=mean) for term in terms]


def only_term(objective):
    return next(iter(objective.terms.values()))


LOSSES = {
    "ppo": ppo_loss,
    "gspo": lambda s: only_term(recipes.gspo(low=clips(s)[0], high=clips(s)[1])),
    "cispo": cispo_loss,
    "sapo": lambda s: only_term(recipes.sapo(positive=s["tau_pos"], negative=s["tau_neg"])),
    "topr": lambda s: only_term(recipes.topr(threshold=s["advantage_threshold"])),
    "opmd": lambda s: only_term(recipes.opmd(tau=s["tau"])),
    "sppo": lambda s: only_term(recipes.sppo(epsilon=s["epsilon"])),
    "importance_sampling": lambda s: obj.clipped_surrogate(1, np.inf),
    "sft": lambda s: obj.imitation_loss(),
    "sft_is": lambda s: obj.imitation_loss(emphasis="likely"),
    "sft_phi": lambda s: obj.imitation_loss(emphasis="uncertain", cutoff=s["cutoff_prob"]),
    "kl_loss": lambda s: obj.kl_loss(s["kl_coef"], estimator(s)),
}


def estimator(s):
    return ESTIMATORS.get(s["estimator"], s["estimator"])


def descended(batch, numbers, terms):
    (loss, tallies), gradient = descent(batch, numbers, *terms)
    ours = {name: np.nan_to_num(x) for name, x in metrics.resolve(tallies).items()}
    theirs = {
        "ppo_kl": -ours.get("log_ratio", 0),
        "pg_clipfrac": ours.get("clip_fraction", 0),
        "pg_clipfrac_lower": ours.get("dual_clip_fraction"),
        "unmasked_frac": (1 - ours.get("clip_fraction", 0)) * batch["mask"].any(),
        "accuracy_mean": ours.get("pair_accuracy"),
        "kl_loss": ours.get("loss/kl_loss"),
    }
    return {"loss": loss, "grad_logprob": gradient, "grad_values": gradient} | {
        "metrics": ours | theirs
    }


def losses(fn, x, s):
    if fn == "rec":
        terms = rec_losses(s)
    elif fn == "dpo":
        terms = [obj.preference_loss(s["beta"], s["label_smoothing"])]
    else:
        terms = [LOSSES[fn](s).replace(aggregation=aggregation(s))]
    outputs = descended(batch_of(x, s), x["logprob"], terms)
    if fn == "kl_loss":
        gaps = x["logprob"] - x["ref_logprob"], x["logprob"] - x["old_logprob"]
        estimates = maths.kl_estimate(gaps[0], estimator(s), gaps[1])
        outputs["per_token"] = np.where(x["mask"], estimates, 0)
    return outputs


def mixed_losses(fn, x, s):
    recipe = recipes.mix(
        peak=s.get("mu_peak", s.get("mu")),
        valley=s.get("mu_valley"),
        warmup=s.get("mu_warmup_steps", 0),
        decay=s.get("mu_decay_steps", 0),
        emphasis="uncertain" if s.get("enable_phi_function") else None,
        low=s["clip_range"],
        high=s["clip_range"],
    )
    batch = batch_of(x, s).keeping(x["expert"] == 0)
    batch = prepared(batch, recipe.transforms[0], states=(s.get("step", 0),))[1]
    own, copied = recipe.terms["clipped_surrogate"], recipe.terms["imitation_loss"]
    terms = [
        own.replace(aggregation=aggregation(s, "grpo_")),
        copied.replace(aggregation=aggregation(s, "sft_")),
    ]
    return descended(batch, x["logprob"], terms) | {"metrics": {"mu": batch["expert_weight"]}}


def aggregates(fn, x, s):
    batch = batch_of(x, s)
    if fn == "whiten":
        return {"whitened": maths.standardize(x["values"], batch["mask"])}
    if fn == "entropy_mix":
        batch = batch.keeping(x["expert"] == 0)
    bonus = obj.entropy_bonus().replace(
        weight=-s.get("entropy_coef", 1), aggregation=aggregation(s)
    )
    return descended(batch, x["values"], [bonus])


def penalties(fn, x, s):
    if fn == "kl_penalty":
        _, batch, tallies = prepared(batch_of(x, s), obj.kl_penalty(s["kl_coef"], estimator(s)))
        return {"token_reward": batch["reward"], "kl": metrics.resolve(tallies)["kl"]}
    penalty = obj.kl_penalty(s["kl_coef"], target=s["target_kl"], horizon=s["horizon"])
    states, weights = None, []
    for kl in x["kl"]:
        batch = episodes(np.ones((1, s["batch_size"])), log_prob=kl, reference_log_prob=0.0)
        states = prepared(batch, penalty, states=states)[0]
        weights.append(states[0])
    return {"kl_coef": np.array(weights)}


def compute(family, fn, x, s):
    if family == "advantages_multistep":
        return turn_advantages(fn, x, s)
    if family.startswith("advantages"):
        return advantages(fn, x, s)
    if family == "aggregation_entropy":
        return aggregates(fn, x, s)
    if fn in ("mix", "mix_chord"):
        return mixed_losses(fn, x, s)
    return penalties(fn, x, s) if fn in ("kl_penalty", "adaptive_kl") else losses(fn, x, s)
