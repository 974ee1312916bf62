//! Stands between a process and the real S3 server, to do to the bytes what a test wants.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use crate::support::variable;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Request,
    Reply,
}

/// Returns its URL. `meddle` sees each piece before it is passed on, and may change it; false cuts the connection.
pub fn proxy(meddle: impl Fn(Way, &mut [u8]) -> bool + Send + Sync + 'static) -> String {
    let (listener, meddle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(meddle));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(variable("AWS_ENDPOINT_URL").trim_start_matches("http://")).unwrap();
            for (way, from, to) in [(Way::Request, &client, &server), (Way::Reply, &server, &client)] {
                let (mut from, mut to, meddle) = (from.try_clone().unwrap(), to.try_clone().unwrap(), meddle.clone());
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    let mut piece = vec![0; 16 << 10];
                    while let Ok(length @ 1..) = from.read(&mut piece)
                        && meddle(way, &mut piece[..length])
                        && to.write_all(&piece[..length]).is_ok()
                    {}
                    // Either end may have closed already.
                    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                });
            }
        }
    });
    url
}

pub fn is_write(way: Way, piece: &[u8]) -> bool {
    way == Way::Request && ["PUT /", "POST /", "DELETE /"].iter().any(|start| piece.starts_with(start.as_bytes()))
}

pub fn holds(piece: &[u8], text: &str) -> bool {
    piece.windows(text.len()).any(|window| window == text.as_bytes())
}
