//! Passes a token round all ranks: `weft run -n 4 target/debug/examples/ring`.

use weft_pml::{Rank, Result, Tag, Weft};

fn main() -> Result<()> {
    let weft = Weft::init()?;
    let world = weft.world();
    let (Rank(me), size) = (world.rank(), world.size());
    let (next, previous) = (Rank((me + 1) % size), Rank((me + size - 1) % size));

    let mut hops = [0u32];
    if me != 0 {
        world.recv(&mut hops, previous, Tag(0))?;
    }
    world.send(&[hops[0] + 1], next, Tag(0))?;
    if me == 0 {
        world.recv(&mut hops, previous, Tag(0))?;
        println!("the token came back after {} hops", hops[0]);
    }
    weft.finalize()
}
