//! A TCP proxy whose connections can go silent or be cut.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Relay,
    Freeze,
    Cut,
}

pub struct Proxy {
    pub port: u16,
    orders: watch::Sender<Order>,
    _serving: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, orders) = (
            listener.local_addr().unwrap().port(),
            watch::Sender::new(Order::Relay),
        );
        let source = orders.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(relay(
                    listener.accept().await.unwrap().0,
                    target,
                    source.subscribe(),
                ));
            }
        });
        Self {
            port,
            orders,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    /// Connections, new ones too, stay open and carry nothing ever again.
    pub fn freeze(&self) {
        self.orders.send_replace(Order::Freeze);
    }

    /// Closes the connections, and each new one.
    pub fn cut(&self) {
        self.orders.send_replace(Order::Cut);
    }

    /// New connections work again.
    pub fn restore(&self) {
        self.orders.send_replace(Order::Relay);
    }
}

async fn relay(
    mut client: TcpStream,
    target: u16,
    mut orders: watch::Receiver<Order>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let order = tokio::select! {
        biased;
        order = orders.wait_for(|&order| order != Order::Relay) => order.map_or(Order::Cut, |order| *order),
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => Order::Cut,
    };
    if order == Order::Freeze {
        std::future::pending::<()>().await;
    }
    Ok(())
}
