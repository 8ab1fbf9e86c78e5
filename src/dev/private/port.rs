//! A loopback port that stays free for its owner.

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use tokio::net::TcpSocket;

use super::{Error, Folder};

/// Below the ports that kernels hand out, so no connection takes one while its server is down.
const CANDIDATES: Range<u16> = 20_000..32_000;
const TRIES: usize = 200;

#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number keeps every other `Port` away, in any process,
    /// while leaving the TCP port to the server.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self, Error> {
        let pick = || Self::claim(rand::random_range(CANDIDATES));
        let picked = (1..TRIES).find_map(|_| pick().ok()).map_or_else(pick, Ok);
        picked.map_err(Error::io("find a free loopback port"))
    }

    /// The one that this file of the folder names, if it is free, so that a URL outlasts a restart.
    pub fn as_before(folder: &Folder, file: &str) -> Result<Self, Error> {
        let before = std::fs::read_to_string(folder.join(file)).unwrap_or_default();
        let before = before.parse().ok().and_then(|number| Self::claim(number).ok());
        let port = before.map_or_else(Self::reserve, Ok)?;
        folder.write(file, &port.to_string())?;
        Ok(port)
    }

    fn claim(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address)?;
        // The probe never listens, so a copy that a forking thread still holds blocks nobody.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { number, _claim: claim })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
