//! `PMI_process_mapping`, in which a launcher says which node each rank is on.

/// `(vector,(0,4,2),(4,1,3))` is two ranks on each of the nodes 0 to 3, three on node 4, and then
/// the same again.
pub(super) struct Mapping {
    /// The first node, the number of nodes, and the ranks on each.
    blocks: Vec<[u64; 3]>,
    period: u64,
}

impl Mapping {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let block = |text: &str| {
            let numbers = text.split(',').map(|number| number.parse::<u32>().ok().map(u64::from));
            <[u64; 3]>::try_from(numbers.collect::<Option<Vec<_>>>()?).ok()
        };
        let inner = text.strip_prefix("(vector,(")?.strip_suffix("))")?;
        let blocks: Vec<_> = inner.split("),(").map(block).collect::<Option<_>>()?;
        let period =
            blocks.iter().try_fold(0u64, |sum, [_, nodes, each]| sum.checked_add(nodes * each))?;
        (period > 0).then_some(Self { blocks, period })
    }

    pub(super) fn node(&self, rank: u32) -> u64 {
        let mut place = u64::from(rank) % self.period;
        for &[first, nodes, each] in &self.blocks {
            if place < nodes * each {
                return first + place / each;
            }
            place -= nodes * each;
        }
        unreachable!("the blocks add up to the period")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_nodes_repeat() {
        let mapping = Mapping::parse("(vector,(0,2,2),(7,0,9),(2,1,3))").unwrap();
        assert!((0..9).map(|rank| mapping.node(rank)).eq([0, 0, 1, 1, 2, 2, 2, 0, 0]));
    }

    #[test]
    fn any_other_text_is_no_mapping() {
        for text in ["", "(vector)", "(vector,(0,1))", "(vector,(0,0,4))", "(vector,(0,1,-1))"] {
            assert!(Mapping::parse(text).is_none(), "{text}");
        }
    }
}
