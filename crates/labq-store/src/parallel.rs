//! Spreading work on many small files over threads. Where none can be had, the caller does it.

/// Fewer items are not worth a thread.
const LEAST_SHARE: usize = 64;
const MOST_THREADS: usize = 16;

/// With a share for each core. Keeps the order.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let all_of = |share: &[T]| share.iter().map(&work).collect::<Vec<U>>();
    if items.len() <= LEAST_SHARE {
        return all_of(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (own, others) = items.split_at(items.len().div_ceil(threads).max(LEAST_SHARE));
    let (mut results, others) = beside(|| all_of(own), others.chunks(own.len()), all_of);
    results.extend(others.into_iter().flatten());
    results
}

/// Does `own` here, while each item is worked on in a thread. Keeps the order.
pub(crate) fn beside<Own, T: Copy + Send, U: Send>(
    own: impl FnOnce() -> Own,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Sync,
) -> (Own, Vec<U>) {
    std::thread::scope(|scope| {
        let work = &work;
        let start =
            |item| (item, std::thread::Builder::new().spawn_scoped(scope, move || work(item)));
        let started: Vec<_> = items.into_iter().map(start).collect();
        let own = own();
        let results = started.into_iter().map(|(item, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|why| std::panic::resume_unwind(why)),
            Err(_) => work(item),
        });
        (own, results.collect())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_item_comes_once_and_in_order() {
        for length in [0, 1, 64, 65, 129, 5000] {
            let items: Vec<usize> = (0..length).collect();
            assert_eq!(super::map(&items, |&item| item), items);
        }
    }
}
