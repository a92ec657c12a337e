//! Spreading the reading of many small files over the cores.

/// Fewer items are not worth a thread.
const LEAST_SHARE: usize = 64;
const MOST_THREADS: usize = 16;

/// Keeps the order. Where no thread can be had, this one does the work.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let all_of = |share: &[T]| share.iter().map(&work).collect::<Vec<U>>();
    if items.len() <= LEAST_SHARE {
        return all_of(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (own, others) = items.split_at(items.len().div_ceil(threads).max(LEAST_SHARE));
    std::thread::scope(|scope| {
        let start =
            |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || all_of(share)));
        let started: Vec<_> = others.chunks(own.len()).map(start).collect();
        let mut results = all_of(own);
        for (share, thread) in started {
            results.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|why| std::panic::resume_unwind(why)),
                Err(_) => all_of(share),
            });
        }
        results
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
