"""The constants that shape an estimate, in the order of doc/method.rst.

Each comment says what the constant does, and then what its value rests on:

Left out
    It was set by hand, and examples/benchmarks/defaults.py finds no clearly better candidate on the
    sets of doc/benchmarks.rst, whichever one is left out.
Tuned
    It was set by hand on cifar10n, agnews, sentiment, trec and clinc150. These are the likeliest to
    be wrong for other data.
Flat
    It was set by hand, and nearby values gave much the same on the sets of doc/benchmarks.rst.
Simulated
    Generated data with known answers.
Cost
    A bound on time or memory.
Judgement
    The argument that is given. Nearby values would meet it too.

Block sizes, and tiny terms that only prevent a division by zero, stay beside their code.
"""

# Duplicates

# Equal rows are copies if chance would give them fewer twins than this. Judgement: far below 1, as
# that chance is computed as if the columns were independent.
COPY_MAX_CHANCE = 1e-3
# Other equal rows are copies if this share of their groups has one label. Judgement: rows that were
# each labelled afresh disagree more often, unless there is next to no noise.
COPY_AGREEMENT = 0.9
# They are not copies if there are fewer distinct rows than this many a class, and than this share
# of all rows. Judgement: so few distinct rows are categorical data.
COPY_DISTINCT_ROWS_PER_CLASS = 50
COPY_DISTINCT_SHARE = 0.1
# The random displacement of equal rows that are no copies, relative to a typical coordinate.
# Judgement: above the rounding of the approximate search, and far below any real distance.
TIE_JITTER = 0.03

# The feature space

# The geometry is chosen on this many rows, of which this many look for so many neighbours. Cost.
GEOMETRY_ROWS = 3000
GEOMETRY_QUERIES = 1000
GEOMETRY_NEIGHBORS = 10
# How much more often neighbours must share a label for another geometry to displace plain cosine.
# Judgement: about the sampling error of that share.
GEOMETRY_MIN_GAIN = 0.01
# The principal components that the class scores read. Cost.
MAX_COMPONENTS = 512
# The leading components in which neighbours are sought: K / 2, within these bounds. Left out: later
# components add more noise than signal to a distance, and make the search slower.
SEARCH_COMPONENTS = (64, 256)

# Class scores

# The scores learn from at most the greater of these numbers of rows. Cost.
REFERENCE_ROWS = 200_000
REFERENCE_ROWS_PER_CLASS = 200
# Beyond this many classes, a row keeps numbers for its own label, for so many likely classes, and
# for so many drawn at random. Cost; a test compares the result with that of all classes.
MAX_DENSE_CLASSES = 40
N_LIKELY_CLASSES = 15
N_SAMPLED_CLASSES = 8
# The damping of T's inverse in the scorers' targets. Left out: an exact inverse of an uncertain
# T magnifies its errors.
TARGET_DAMPING = 0.03
# The ridge penalties that are tried, as the arguments of logspace, in units of the mean eigenvalue.
# Judgement: four a decade, from nearly no shrinkage to nearly all.
RIDGE_PENALTY_GRID = (-4, 2.5, 27)
# The most degrees of freedom of the ridge, as a share of the rows. Judgement: nearer to
# interpolation, leaving one row out is all rounding error.
RIDGE_MAX_FREEDOM = 0.8
# Added to the ridge score, and to a share of votes, before the logarithm. They bound how far one
# scorer can rule a class out. Left out.
RIDGE_FLOOR = 0.05
VOTE_FLOOR = 0.02
# Among many classes, the ridge score is divided by its class's size over the mean size, plus this.
# Simulated, with long-tailed classes.
RIDGE_MIN_RELATIVE_SIZE = 0.1
# The neighbours that vote, at two scales, unless the classes are small. Tuned, and left out.
N_NEAR_NEIGHBORS = 10
N_FAR_NEIGHBORS = 40

# The folds in which a model is cross-fitted, and in which self-training keeps a row's label from
# coming back to it. Judgement: the usual number.
N_FOLDS = 5
# Added to a model's probability before the logarithm. Judgement: trees and neighbours give exact
# zeros, and no model is right more than 999 times in 1,000 about noisy labels.
PROBABILITY_FLOOR = 1e-3

# class_model="auto"

# A model is added if it predicts held-out labels more often than the other scores, by so many
# standard errors. Judgement: a needless model costs only time. A clear gain ends its trial early.
MIN_GAIN = 1.0
CLEAR_GAIN = 3.0
# No model is tried on fewer rows than this, or if this share of the labels is predicted already.
# Judgement: there could be no such gain.
TRIAL_MIN_ROWS = 50
NEARLY_ALL = 0.99
# Beyond this many columns, boosting reads only so many, and there are no splines. Cost.
NARROW_COLUMNS = 64
# Beyond those columns, or the first of these numbers of classes, quick trees decide whether
# boosting is tried. Beyond the second, nothing is. Cost.
FEW_CLASSES = 10
MAX_TRIAL_CLASSES = 100
# A trial's rows times its columns and classes, the bounds on those rows, and the held-out rows
# after which it ends. A model that is added learns from so many times as many rows. Cost.
TRIAL_SIZE = 2**21
TRIAL_ROWS = (3000, 20_000)
TRIAL_TEST_ROWS = 1500
MODEL_ROWS_FACTOR = 4

# The start, by EM on the consensus model

# Its steps. Cost: the calibration moves on from wherever they end.
EM_STEPS = 40
# It starts from the identity with this uniform share mixed in. Judgement: the diagonal dominates.
EM_START_NOISE = 0.3
# The pseudo-count of each cell of T, beside 1 on the diagonal. Judgement: keeps T positive.
EM_PSEUDO_COUNT = 0.01

# Calibration

# The precisions of the Gaussian priors on the standardised scores' weights and on the biases.
# Judgement: standard deviations of about 3 and 2 logits, which only matter with few rows.
WEIGHT_PRECISION = 0.1
BIAS_PRECISION = 0.25
# The pseudo-count that a class's wrong labels share, beside 1 for its right one. Judgement.
FLIP_PSEUDO_COUNT = 1.0
# The scale of the Cauchy prior on the shift between a class's share and its label's. Simulated: it
# steadies the class sizes where the features are weak. On real sets it changes next to nothing.
BALANCE_SCALE = 0.07
# Each class's flip rate is shrunk towards the overall one by this many rows. Left out.
POOLING_ROWS = 30
# The uniform share that is mixed into the starting T. Judgement: no cell may start at zero.
START_SMOOTHING = 0.02
# With this many rows for each cell of T, L-BFGS fits all parameters at once, in so many steps.
# Judgement, and cost.
MIN_ROWS_PER_CELL = 10
CALIBRATION_STEPS = 60
# With fewer, it alternates with EM on T: so many rounds, of so many steps of each. Cost.
N_ALTERNATIONS = 4
LBFGS_STEPS_PER_ALTERNATION = 5
EM_STEPS_PER_ALTERNATION = 3
# A calibration that only starts another reads the greater of these numbers of rows. Cost.
INTERIM_ROWS = 15_000
INTERIM_ROWS_PER_CLASS = 100

# Between the bounds

# The factor on the logits that stands for classes that never overlap. Judgement: nearly an argmax.
SHARPENING = 10
# The share of the overlap that the likelihood calls noise even in clean labels. Left out.
STRAY_SHARE = 0.05
# The unevenness of the flips over which the step rises from none to all, so that uniform noise
# is not inflated. Left out.
UNEVENNESS_RANGE = (0.05, 0.25)
# The steps of iterative scaling that give the posterior those counts. Cost.
SCALING_STEPS = 12

# Self-training

# A trial of one round scores as many folds as hold this many rows. Cost.
SELF_TRAINING_TRIAL_ROWS = 2000
# The extra noise, found by the self-trained scores, over which their weight rises from 0 to 1.
# Left out, with instance-dependent noise among the cases.
SELF_TRAINING_RANGE = (0.05, 0.12)

# The range, the standard errors and the warnings

# The range starts below the lower bound by this factor on the doubt about the clearer rows,
# and by the first of these numbers of standard errors. It ends above the upper bound by the second.
# Simulated, so that it seldom excludes 0 on clean labels with weak features and few rows.
DOUBT_FACTOR = 3.0
RANGE_ERRORS = (3.0, 2.0)
# The standard errors above chance at which the features count as informative. Judgement: shuffled
# labels should next to never pass.
MIN_SIGNAL = 3.5
# Two labels can't be told apart if their scores differ by fewer standard errors than this, though
# each has this many rows. Judgement.
MIN_PAIR_SIGNAL = 2.0
MIN_PAIR_ROWS = 100
# Given probabilities that predict nearly all labels are doubted if our own scores predict less than
# this share. Judgement.
MEMORIZED_AGREEMENT = 0.9
# Below these, T is called nearly singular, and a class too small. Judgement.
MIN_SINGULAR_VALUE = 0.05
MIN_CLASS_SIZE = 10
# The factor on the published method's standard errors, as neighbouring triples share labels.
# Simulated.
SHARED_LABEL_FACTOR = 1.3
# Its bootstrap has this many draws, and is skipped beyond this many classes. Cost.
N_BOOTSTRAPS = 16
MAX_BOOTSTRAP_CLASSES = 15
# The damping of an inverse of T that should be nearly exact. Judgement: enough for a singular T.
WEAK_DAMPING = 1e-4

# Verified labels

# The share of a row's chance of being drawn that follows the model's doubt. Flat.
REVIEW_FOCUS = 0.35
# Unlabelled rows together get at most this share of the labelled rows' chances. Judgement.
REVIEW_UNLABELED_SHARE = 0.1
# The leading principal components that the correction reads. Flat.
CORRECTION_COMPONENTS = 32
# The prior standard deviations of the correction's terms: of the weights on the label and on a log
# probability; of a pair of a label and a class; of a class; and of the two kernels' terms. Flat.
LABEL_PRIOR_SCALE = 1.0
LOG_PROBA_PRIOR_SCALE = 0.5
PAIR_PRIOR_SCALE = 0.5
CLASS_PRIOR_SCALE = 0.5
POINT_PRIOR_SCALE = 1.5
PROBA_PRIOR_SCALE = 1.0
# The correction learns from at most this many verified rows, compares each row with so many of
# them, and is solved to this relative tolerance. Cost.
CORRECTION_ROWS = 10_000
N_LANDMARKS = 256
CORRECTION_TOLERANCE = 1e-4
# It applies to a row so far as this many verified rows are near it: within about this share of the
# list's length, and so many log odds of an error. Tuned, on the sets of doc/benchmarks.rst.
SUPPORT_ROWS = 3
SUPPORT_WIDTHS = (0.1, 2.0)
# A hand-picked row is at the top of the list if this share of the more doubtful rows was checked.
# Judgement: the lists of two fits overlap more than that.
MIN_CHECKED_SHARE = 0.7
# If a greater share of the other hand-picked rows is wrong, they were picked for that. Judgement:
# hardly any data set is so noisy.
MAX_WRONG_SHARE = 2 / 3
# A part of a sample is taken for its corrections alone if it has this many, and no confirmation.
# Judgement: even with half of all labels wrong, that happens by chance once in 32 times.
MIN_TELLING_ANSWERS = 5
# Hand-picked rows show hidden errors if more of the labels that seem right were corrected than this
# factor on the errors expected among all those, plus so many. Judgement: far beyond chance.
HIDDEN_ERROR_LIMIT = (2, 5)
# The level of the guaranteed intervals. Judgement: the usual one.
CONFIDENCE = 0.95
# The chance with which a true random sample may be rejected as none. Judgement.
FALSE_ALARM_CHANCE = 1e-4

# T(x) and sources

# The strengths of shrinkage towards the global T among which the likelihood chooses, in rows.
# Judgement: two a decade. The last one means no T(x).
SMOOTHING_PSEUDO_ROWS = (3.0, 10.0, 30.0, 100.0, 300.0, 1e6)
# The steps of EM on the smoothed matrices. Tuned.
SMOOTHING_STEPS = 3
# Among many classes, a posterior below this is left out of the smoothing. Cost.
NEGLIGIBLE_POSTERIOR = 1e-3
# The weight of the HOC paper's sparsity term on a local set's class prior. Tuned.
LOCAL_SET_SPARSITY = 0.002
# The solver's steps for a local set, which starts from the global T. Cost.
LOCAL_SET_STEPS = 150
# A source's rate, and each row of its matrix, is shrunk by this many rows. Judgement.
SOURCE_PSEUDO_ROWS = 10
# The steps of EM on the sources' matrices. Cost.
SOURCE_STEPS = 10

# Votes

# An annotator with one label is a rule if chance would make fewer than this many annotators seem
# so. Judgement: a small rule that is missed is just shrunk towards the other annotators.
RULE_MAX_CHANCE = 0.01
# A rule is a narrower version of another that fires on this share of its items. Judgement:
# independent rules overlap so much only if they find nearly all of a class, and then one is enough.
RULE_NESTED_SHARE = 0.9
# Rules count as independent up to this mean dispersion. Judgement: twice that of chance.
RULE_MAX_DISPERSION = 2.0
# The consensus solution and the shares of votes weigh alike in the start if there are this many
# items with three votes for each cell of T. Judgement: a cell's error is then about a tenth.
CONSENSUS_PSEUDO_ITEMS = 100
# The strengths of an annotator's shrinkage among which held-out votes choose. Judgement: two a
# decade, around that of a source.
ANNOTATOR_PSEUDO_VOTES = (1.0, 3.0, 10.0, 30.0, 100.0)
# That choice, the votes' correlation and the test of their agreement read at most about this many
# votes times classes. Cost.
SAMPLED_VOTE_CELLS = 2**21
# EM ends after this many steps, or once the mean item's posterior moves by less than so much. The
# features' weight is fitted again at these steps. Cost.
VOTE_STEPS = 100
VOTE_TOLERANCE = 1e-4
VOTE_CALIBRATION_STEPS = (0, 3, 10)
# A simpler model gives way if another gains this much log likelihood, and the start from agreement
# if that from gold items gains so many standard errors. Judgement: the usual level of a test.
CLEAR_LIKELIHOOD_GAIN = 2.0
GOLD_START_GAIN = 2.0

# The classifier

# The share of the loss that recipe="auto" gives to the estimator's posterior. With few rows a
# class, forward correction alone still fits much of the noise. The second holds once rows have been
# verified, as the posterior then knows of errors that no matrix describes. Tuned.
SOFT_LABEL_WEIGHTS = (0.15, 0.5)
# From this many verified rows on, that second share applies, and the default never backs off.
# Judgement: fewer rows hardly move the posterior.
MIN_VERIFIED_ROWS = 25
# The default gives up its correction if held-out labels fit worse by so many standard errors.
# Judgement: the usual level of a test.
BACK_OFF_ERRORS = 2.0

# Outliers and near-duplicates, for the audit.
OUTLIER_NEIGHBORS = 20  # the farthest that is measured
OUTLIER_FENCE = 1.5  # Tukey's, in interquartile ranges
DUPLICATE_MAX_SHARE = 0.25  # of the distance to the fifth neighbour
DUPLICATE_CHANCE_PAIRS = 0.1  # that a whole set without duplicates may be expected to have
