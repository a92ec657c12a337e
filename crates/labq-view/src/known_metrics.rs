//! The metrics whose direction everybody knows.
//!
//! The last word of a name says what it measures: `box_loss` is a loss, and `loss_scale` is not.
//! In the lists, a name of several words is written as one.

use labq_core::goal::Goal;

use crate::words::{is_among, words};

const LOWER: &str = "
    loss losses logloss err error errors errorrate
    mse rmse mae mape smape mase msle rmsle nmse nrmse rmsd sse
    nll negloglikelihood negativeloglikelihood ce bce xent crossentropy kl kld kldiv kldivergence
    jsd ppl perplexity bpc bpb bpd bitsperdim bitsperbyte wer cer eer fid fvd lpips mmd epe mpjpe
    ece brier crps hd95 hausdorff hausdorffdistance assd surfacedistance editdistance
    chamferdistance wassersteindistance fpr fnr falsepositiverate falsenegativerate
    regret latency runtime walltime";
const HIGHER: &str = "
    acc accs accuracy accuracies
    f1 fbeta precision recall sensitivity specificity tpr auc auroc auprc aupr rocauc
    prauc aucroc aucpr mcc dice dsc iou miou jaccard ndcg mrr hitrate r2 bleu sacrebleu chrf rouge
    rougel rougelsum meteor cider bertscore exactmatch psnr ssim msssim pesq stoi inceptionscore
    loglikelihood reward successrate winrate throughput fps
    samplespersecond tokenspersecond stepspersecond imagespersecond";
/// The names in the two `BY_ITSELF` lists mean something else after other words, as in
/// `survival_time` or `anomaly_score`.
const LOWER_BY_ITSELF: &str = "time seconds duration elapsed cost pp hd";
const HIGHER_BY_ITSELF: &str = "score scores map ap return";

/// The words that say on which data a metric was taken or how it was aggregated, and so leave its
/// direction as it is.
const NEUTRAL: &str = "
    train training tr val valid validation dev test testing eval evaluation holdout oof cv
    mean avg average median total overall final last best running ema smoothed
    macro micro weighted balanced top at per epoch step batch iter episode episodic sample token
    class fold inference fit wall metric metrics charts value score pct percent s sec ms mm db";
/// The words that, before a metric, reverse its direction or make something else of it.
const ALTERING: &str = "
    neg negative negated minus inv inverse inverted reciprocal complement no non not without
    delta diff difference change gap drop gain improvement reduction decrease increase
    std stdev stddev sd var variance sem spread num n count grad gradient target
    false wrong mixed attack forget until to vs over";

/// The words of the metrics that trainers report about their own progress, and not about the model.
const BOOKKEEPING: &str = "runtime second flos lr learning grad";

/// Whether a metric is such as `eval_runtime` or `learning_rate`.
pub fn is_bookkeeping(metric: &str) -> bool {
    words(metric).iter().any(|word| is_among(word, BOOKKEEPING))
}

/// Whether a metric is such as `test_acc`, by which nobody should choose a configuration.
pub fn is_of_test_set(metric: &str) -> bool {
    words(metric).iter().any(|word| word == "test")
}

/// Returns the direction of a well-known metric. Any other name has none, and nor has an ambiguous
/// one.
pub fn goal(metric: &str) -> Option<Goal> {
    // Ultralytics says so whether it has measured boxes, masks or poses.
    let kind_at_end = ["(B)", "(M)", "(P)"].iter().find_map(|it| metric.strip_suffix(it));
    let words = words(kind_at_end.unwrap_or(metric));
    // The metric is negated, as in `-loss` and `1-dice`.
    if metric.starts_with('-') || words.first()? == "1" {
        return None;
    }
    let mut rest = &words[..];
    while let Some((last, shorter)) = rest.split_last() {
        for start in 0..rest.len() {
            let before = &rest[..start];
            let name = rest[start..].concat();
            if let Some(goal) = listed_goal(&name, LOWER, HIGHER) {
                return if is_altered(before, &name, goal) { None } else { Some(goal) };
            }
            if before.iter().all(|word| is_neutral(word))
                && let Some(goal) = listed_goal(&name, LOWER_BY_ITSELF, HIGHER_BY_ITSELF)
            {
                return Some(goal);
            }
        }
        if !is_neutral(last) {
            return None;
        }
        rest = shorter;
    }
    None
}

fn listed_goal(name: &str, lower: &str, higher: &str) -> Option<Goal> {
    if is_among(name, lower) {
        Some(Goal::Min)
    } else if is_among(name, higher) {
        Some(Goal::Max)
    } else {
        None
    }
}

fn is_neutral(word: &str) -> bool {
    is_among(word, NEUTRAL) || word.chars().all(char::is_numeric)
}

/// Returns whether the words before a known name put its goal in doubt. A `dice_loss` is a loss,
/// but a `loss_dice` may be either.
fn is_altered(before: &[String], name: &str, goal: Goal) -> bool {
    let disagrees = |word: &String| listed_goal(word, LOWER, HIGHER).is_some_and(|own| own != goal);
    before.iter().any(|word| is_among(word, ALTERING))
        || (!name.starts_with("loss") && before.iter().any(disagrees))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_and_unambiguous_names_have_a_goal() {
        let lower = "loss Loss/train valMSE MSELoss val/box_loss dice_loss HD95 val_hd_95 \
                     cross-entropy brier_score word_error_rate neg_log_likelihood time_per_step \
                     eval_runtime top5_err";
        let higher = "acc@1 top-1-accuracy val_f1_macro mIoU mAP50 liver_dice rougeL r2_score \
                      eval_samples_per_second log_likelihood val_score metrics/mAP50-95(B)";
        let neither = "lossless_ratio loss_scale loss_dice neg_mean_squared_error error_reduction \
                       1-dice -loss acc_drop reward_std std_reward survival_time anomaly_score \
                       entropy lr distance accumulated mapped terror val 损失 _";
        for (names, expected) in
            [(lower, Some(Goal::Min)), (higher, Some(Goal::Max)), (neither, None)]
        {
            for name in names.split_whitespace() {
                assert_eq!(goal(name), expected, "{name}");
            }
        }
    }
}
