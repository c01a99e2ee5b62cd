//! Requests as futures, with a task per peer: `weft run -n 4 target/debug/examples/tokio`.

use weft_pml::{Comm, Rank, Result, Tag, Weft};

async fn greet(world: Comm, peer: Rank) -> Result<String> {
    let greeting = format!("hello from rank {}", world.rank());
    let send = world.isend(greeting.into_bytes(), peer, Tag(0))?;
    let (answer, status) = world.irecv(vec![0u8; 64], peer, Tag(0))?.await;
    send.await.1?;
    Ok(String::from_utf8_lossy(&answer[..status?.delivered]).into_owned())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let weft = Weft::init()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().build()?;
    let tasks: Vec<_> =
        (0..weft.size()).map(|peer| runtime.spawn(greet(weft.world(), Rank(peer)))).collect();
    for task in tasks {
        println!("rank {} got: {}", weft.rank(), runtime.block_on(task)??);
    }
    Ok(weft.finalize()?)
}
