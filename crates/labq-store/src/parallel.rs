//! Spreading work on many small files over threads. If none can be started, the caller does it.

/// The fewest items that are worth a thread.
const MIN_CHUNK: usize = 64;
const MAX_THREADS: usize = 16;

/// Maps the items in parallel, with one chunk for each core, and keeps their order.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let map_chunk = |chunk: &[T]| chunk.iter().map(&work).collect::<Vec<U>>();
    if items.len() <= MIN_CHUNK {
        return map_chunk(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (own, others) = items.split_at(items.len().div_ceil(threads).max(MIN_CHUNK));
    let (mut results, others) =
        run_alongside(|| map_chunk(own), others.chunks(own.len()), map_chunk);
    results.extend(others.into_iter().flatten());
    results
}

/// Runs `own` in this thread, while each item is worked on in another. It keeps their order.
pub(crate) fn run_alongside<Own, T: Copy + Send, U: Send>(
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
